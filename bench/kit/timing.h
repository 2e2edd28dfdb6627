#pragma once

#include <cstdint>

#include "base/clock.h"

namespace far::bench {

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// A loop ends at whichever comes first, so a collapse is measured and not waited for.
struct Limit {
  std::uint64_t steps = 0;
  Duration time{};
};

struct Timing {
  std::uint64_t steps = 0;
  Duration time{};

  double steps_per_second() const { return static_cast<double>(steps) / to_seconds(time); }
};

template <typename Step>
Timing repeat(Limit limit, Step&& step) {
  constexpr std::uint64_t kStepsBetweenClocks = 32;
  const Instant start = Clock::now();
  std::uint64_t done = 0;
  while (done < limit.steps) {
    step();
    if (++done % kStepsBetweenClocks == 0 && Clock::now() - start >= limit.time) break;
  }
  return {done, Clock::now() - start};
}

}  // namespace far::bench
