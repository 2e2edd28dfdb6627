#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.h"

namespace far {

/// How long missed lines of each heat stay. Room is best used when lines of every heat, as they
/// leave, are equally likely to be missed again soon. So a heat whose lines come back more often
/// than the average gets longer, and the others less: old heat fades fast where a hot set drifts.
class Lifetimes {
 public:
  static constexpr unsigned kHeats = 6;

  /// About 2^heat.
  double laps(unsigned heat) const { return (1U << heat) * factors_[heat]; }

  void on_eviction(unsigned heat, Pages held) {
    return_rate_ -= return_rate_ / kMemory;
    scale(heat, -return_rate_ - kPull * std::log2(factors_[heat]), held);
  }

  void on_return(unsigned heat, Pages absence, Pages held) {
    if (absence >= held / 16) return;
    return_rate_ += 1 / kMemory;
    scale(heat, 1, held);
  }

 private:
  static constexpr double kMemory = 1024;
  static constexpr double kWidest = 8;
  /// Towards 2^heat, for when nothing comes back.
  static constexpr double kPull = 0.01;
  /// Returns are heard of a part of the cache later, so a larger cache must take smaller steps.
  static constexpr double kPace = 200;
  static constexpr Pages kSmallestPaced{1024};

  void scale(unsigned heat, double steps, Pages held) {
    const double step = kPace / static_cast<double>(std::max(held, kSmallestPaced).count);
    factors_[heat] = std::clamp(factors_[heat] * std::exp2(steps * step), 1 / kWidest, kWidest);
  }

  std::array<double, kHeats> factors_{1, 1, 1, 1, 1, 1};
  /// The share of evicted lines that are soon missed again.
  double return_rate_ = 0;
};

}  // namespace far
