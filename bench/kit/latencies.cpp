#include "bench/kit/latencies.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace far::bench {

void Latencies::record(Duration latency) {
  const auto ns = static_cast<std::uint64_t>(std::chrono::nanoseconds(latency).count());
  const std::uint64_t shift = std::bit_width(ns >> (kPrecisionBits + 1));
  ++buckets_[std::min((shift << kPrecisionBits) + (ns >> shift), buckets_.size() - 1)];
  ++count_;
}

void Latencies::merge(const Latencies& other) {
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    buckets_[index] += other.buckets_[index];
  }
  count_ += other.count_;
}

double Latencies::quantile_us(double share) const {
  if (count_ == 0) return 0;
  const auto rank = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(count_)));
  std::uint64_t index = 0;
  for (std::uint64_t seen = buckets_[0]; seen < std::clamp(rank, 1UL, count_);) {
    seen += buckets_[++index];
  }
  const std::uint64_t shift = std::max(index >> kPrecisionBits, 1UL) - 1;
  return static_cast<double>((index - (shift << kPrecisionBits)) << shift) / 1000;
}

}  // namespace far::bench
