#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "bench/kit/options.h"

/// What the workloads for runahead share. Each is a plain loop over a fixed number of accesses,
/// with no clock in it. Each fills its data in address order, so that loading misses little.
namespace far::bench {

/// A loop whose input is ready, and the sum that it must return.
struct Loop {
  std::function<std::uint64_t()> run;
  std::uint64_t expected = 0;
};

/// Runs a short loop to warm up and a longer one to time, and reports on each.
/// With --hold, each waits for a line, so that a caller can count what it moved.
void time_loops(const Options& options, const std::function<Loop(std::uint64_t accesses)>& prepare);

/// Random numbers below `limit`. Each count has its own, so the warm-up gives nothing away.
std::vector<std::uint32_t> random_indexes(std::uint64_t count, std::uint64_t limit);

}  // namespace far::bench
