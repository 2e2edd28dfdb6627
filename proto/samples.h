#pragma once

#include <cstdint>

namespace far {

/// What `far size` learns from fard: one thing that happened to one of a job's sampled pages.
/// They come in pairs, a few pages apart, since a stream reaches both at nearly the same time.
struct Sample {
  static constexpr std::uint32_t kVersion = 1;

  enum class Kind : std::uint8_t {
    /// It holds new data, or is heard of for the first time.
    born,
    /// It is its turn, and it is away, so its next use will show.
    watched,
    /// It has left, and had changed since it came.
    changed,
    missed,
    prefetched,
    /// It came back as zeros, which takes no node.
    refilled,
    freed,
    /// Of no page. From now on, only those of at least this level are sampled.
    thinned,
  };

  /// Since sampling began. For `missed`, when the fault was read.
  double seconds = 0;
  /// The other of its pair has the same but for the lowest bit, which the higher page has set.
  std::uint32_t page = 0;
  /// For `missed`: who waited, and for how many seconds.
  std::uint32_t thread = 0;
  float wait = 0;
  Kind kind{};
  /// For `born`: one pair in each 2^level pages has a level this high.
  std::uint8_t level = 0;
  std::uint16_t padding = 0;
};

}  // namespace far
