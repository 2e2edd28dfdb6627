#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "policies/prefetch/plan.h"

namespace far {

std::unique_ptr<Prefetcher> make_no_prefetcher(Pages line);
std::unique_ptr<Prefetcher> make_next_prefetcher(Pages line);
std::unique_ptr<Prefetcher> make_stride_prefetcher(Pages line);
std::unique_ptr<Prefetcher> make_readahead_prefetcher(Pages line);
std::unique_ptr<Prefetcher> make_leap_prefetcher(Pages line);
std::unique_ptr<Prefetcher> make_auto_prefetcher(Pages line);

/// A longer jump, in lines, is taken for a move to other data.
inline constexpr std::int64_t kLongestStride = 1 << 16;

inline std::int64_t whole_lines(Pages room, Pages line) {
  return static_cast<std::int64_t>(room.count / line.count);
}

/// Stops short of line zero's far side, where no address lies.
inline Window window_of(std::int64_t first, std::int64_t stride, std::int64_t count) {
  if (first < 0 || count <= 0) return {};
  if (stride < 0) count = std::min(count, first / -stride + 1);
  return {first, stride, static_cast<std::uint32_t>(count)};
}

/// The same, with a marker `marked` steps from its first line if it reaches that far.
inline Window marked_window(std::int64_t first, std::int64_t stride, std::int64_t count,
                            std::int64_t marked) {
  Window window = window_of(first, stride, count);
  if (marked < window.count) window.marker = first + marked * stride;
  return window;
}

/// Bounded state for any number of threads: beyond `Slots` of them, some share.
template <typename State, std::size_t Slots = 61>
struct PerThread {
  State& operator[](std::uint32_t thread) { return slots[thread % Slots]; }
  const State& operator[](std::uint32_t thread) const { return slots[thread % Slots]; }

  std::array<State, Slots> slots{};
};

}  // namespace far
