#pragma once

#include <string>

#include "proto/shim_messages.h"

namespace far::cli::sizing {

/// The seconds that paging adds to a program, for each page.
struct LinkCosts {
  double miss = 0;
  double streamed = 0;
  double written = 0;

  /// With so many microseconds for a round trip, at 10 Gb/s.
  static LinkCosts assumed(int round_trip_us);
  /// Runs a small job on the fard at `socket`, with the nodes that `hello` names. Throws Error.
  static LinkCosts measured(const std::string& socket, const shim::Hello& hello);
};

/// The argument that makes far-control that job, and the job itself.
inline constexpr std::string_view kProbeArgument = "--probe-paging";
int run_probe();

}  // namespace far::cli::sizing
