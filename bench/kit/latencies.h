#pragma once

#include <array>
#include <cstdint>

#include "base/clock.h"

namespace far::bench {

/// A histogram that is exact to 0.4%. It lives on a stack, so recording never touches the heap.
class Latencies {
 public:
  void record(Duration latency);
  void merge(const Latencies& other);

  std::uint64_t count() const { return count_; }
  /// Zero when nothing was recorded.
  double quantile_us(double share) const;

 private:
  static constexpr unsigned kPrecisionBits = 8;
  static constexpr unsigned kOctaves = 32;

  std::array<std::uint32_t, kOctaves << kPrecisionBits> buckets_{};
  std::uint64_t count_ = 0;
};

}  // namespace far::bench
