#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/units.h"
#include "bench/kit/timing.h"

namespace far::bench {

struct Options {
  Bytes size = mib(512);
  /// Zero leaves the count to the workload.
  std::uint64_t steps = 0;
  Duration time = std::chrono::seconds(3);
  std::uint64_t threads = 1;
  std::uint64_t quantiles = 0;
  std::uint64_t port = 0;
  /// Zero makes a cache's reads Zipf.
  std::uint64_t hot_percent = 0;
  /// The address of the end that plays the node.
  std::string node = "127.0.0.1";
  std::chrono::microseconds delay{};
  bool hold = false;

  Limit limit(std::uint64_t usual_steps) const { return {steps != 0 ? steps : usual_steps, time}; }
};

struct Command {
  std::string_view name;
  std::string_view summary;
  void (*run)(const Options&);
};

/// Runs the command that the arguments name, and returns the exit status.
int run_command(int count, char** arguments, std::span<const Command> commands);

}  // namespace far::bench
