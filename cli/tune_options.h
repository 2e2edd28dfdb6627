#pragma once

#include "cli/run_options.h"

namespace far::cli {

/// Of `far profile` and `far tune`.
struct TuneOptions {
  /// The command, its budget and its fard.
  RunOptions run;
  std::string output;
  std::string report;
  /// A saved profile, to use in place of a new one.
  std::string profile;
  /// A shell command that builds the program with far-cc.
  std::string rebuild;
  int rounds = 5;
  int wins = 3;

  void declare(Flags& far);
};

}  // namespace far::cli
