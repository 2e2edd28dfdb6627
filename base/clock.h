#pragma once

#include <chrono>

namespace far {

/// Code that must replay from a seed is given the time; only its driver reads this clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

}  // namespace far
