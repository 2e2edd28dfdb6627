#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/clock.h"

namespace far {

/// A histogram of waits, in plain integers.
struct Latencies {
  static constexpr auto kBounds = [] {
    using namespace std::chrono_literals;
    return std::to_array<Duration>(
        {5us, 10us, 25us, 50us, 100us, 250us, 500us, 1ms, 2500us, 10ms, 100ms, 1s, 10s});
  }();

  void add(Duration wait, std::uint32_t times) {
    counts[std::ranges::lower_bound(kBounds, wait) - kBounds.begin()] += times;
    sum += wait * times;
  }

  Latencies& operator+=(const Latencies& other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus{});
    sum += other.sum;
    return *this;
  }

  /// Those up to each bound and above the one before; the last has the rest.
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  Duration sum{};
};

}  // namespace far
