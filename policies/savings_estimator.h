#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// Estimates what more memory would save one section. A line that is fetched again after only so
/// many pages were evicted would have stayed, had the section been that much larger.
class SavingsEstimator {
 public:
  void note_return(Pages absence, std::uint64_t cost_us) {
    const auto step = static_cast<std::size_t>(std::bit_width(absence.count / kLeastStep.count));
    counted_[std::min(step, kSteps - 1)] += cost_us;
  }
  void end_epoch(Duration length);
  /// Microseconds saved in each second by each page, for the growth that pays best. That may be a
  /// large one: a loop gains nothing until it fits.
  double worth() const;

 private:
  static constexpr Pages kLeastStep{256};
  static constexpr std::size_t kSteps = 24;

  /// By the growth that it would have taken, in powers of two from kLeastStep.
  std::array<std::uint64_t, kSteps> counted_{};
  std::array<double, kSteps> rates_{};
};

}  // namespace far
