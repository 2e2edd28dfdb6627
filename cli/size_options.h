#pragma once

#include "cli/run_options.h"

namespace far::cli {

/// Of `far size`.
struct SizeOptions {
  /// The command, if there is one, and its fard.
  RunOptions run;
  /// A running one, in place of a command.
  std::string job;
  std::string json;
  Percentage slowdown = percent(10);
  /// Negative measures the nodes at hand.
  int round_trip_us = -1;
  /// Zero where it is not given.
  int seconds = 0;

  void declare(Flags& far);
};

}  // namespace far::cli
