#pragma once

#include <cmath>
#include <cstdint>

namespace far::bench {

/// The SplitMix64 finaliser: a bijection whose output looks random.
constexpr std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31U);
}

/// Maps 32 random bits onto [0, limit), for a limit of up to 2^32.
constexpr std::uint64_t scale(std::uint32_t bits, std::uint64_t limit) {
  return (bits * limit) >> 32U;
}

/// Cheap enough not to show in a native run's time, which would flatter every slowdown.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix(seed)) {}

  std::uint64_t next() { return mix(++state_); }
  std::uint64_t below(std::uint64_t limit) { return scale(next() >> 32U, limit); }
  double fraction() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

 private:
  std::uint64_t state_;
};

/// Keys with Zipf 0.99 popularity, scattered so that popular ones do not share pages.
/// It inverts the integral of the density, since a table of weights would itself be paged.
class Zipf {
 public:
  explicit Zipf(std::uint64_t keys)
      : keys_(keys),
        low_(std::pow(0.5, kRise)),
        span_(std::pow(static_cast<double>(keys) + 0.5, kRise) - low_) {}

  std::uint64_t draw(Random& random) const {
    const auto rank = std::llround(std::pow(low_ + random.fraction() * span_, 1 / kRise));
    return (static_cast<std::uint64_t>(rank) + shift_) * kPrime % keys_;
  }

  /// The least popular key becomes the most popular, and every other loses a rank.
  void drift() { shift_ = (shift_ + keys_ - 1) % keys_; }

 private:
  static constexpr double kRise = 1 - 0.99;
  static constexpr std::uint64_t kPrime = 2654435761;

  std::uint64_t keys_;
  std::uint64_t shift_ = 0;
  double low_;
  double span_;
};

}  // namespace far::bench
