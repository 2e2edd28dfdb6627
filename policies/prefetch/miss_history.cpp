#include "policies/prefetch/miss_history.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>

#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

constexpr std::size_t kCrowd = 9;
/// A sweep's misses are out of order, and most sweeps go forwards, so a small drift back is noise.
constexpr std::int64_t kLeastBackwardDrift = 6;

std::size_t slot_of(std::uint32_t line) { return line * 0x9e3779b1U >> 24U; }

}  // namespace

bool MissHistory::saw(std::uint32_t line) const { return seen_[slot_of(line)] == line; }

bool MissHistory::saw_earlier_two(std::uint32_t line, std::uint32_t stride) const {
  return saw(line - 2 * stride) && saw(line - 3 * stride);
}

std::int64_t MissHistory::stride_to(std::int64_t line) const {
  const auto low = static_cast<std::uint32_t>(line);
  for (const std::int32_t stride : {1, -1}) {
    if (saw(low - stride) && saw_earlier_two(low, stride)) return stride;
  }
  std::int64_t best = kLongestStride + 1;
  for (const std::uint32_t earlier : latest_) {
    if (!saw_earlier_two(low, low - earlier)) continue;
    const std::int64_t stride = static_cast<std::int32_t>(low - earlier);
    if (stride != 0 && std::abs(stride) < std::abs(best)) best = stride;
  }
  return best > kLongestStride ? 0 : best;
}

std::int64_t MissHistory::sweep_at(std::int64_t line) const {
  std::array<std::int64_t, std::tuple_size_v<decltype(latest_)>> newest_first{};
  std::size_t count = 0;
  for (std::uint32_t age = 1; age <= std::min<std::size_t>(misses_, latest_.size()); ++age) {
    const std::int64_t offset = static_cast<std::int32_t>(
        latest_[(misses_ - age) % latest_.size()] - static_cast<std::uint32_t>(line));
    if (std::abs(offset) <= kSweepWidth) newest_first[count++] = offset;
  }
  if (count < kCrowd) return 0;
  const auto mean = [](std::span<const std::int64_t> offsets) {
    return std::reduce(offsets.begin(), offsets.end()) / std::ssize(offsets);
  };
  const std::span near = std::span(newest_first).first(count);
  const std::int64_t drift = mean(near.first(count / 2)) - mean(near.last(count / 2));
  return drift <= -kLeastBackwardDrift ? -1 : 1;
}

bool MissHistory::is_long_run(std::int64_t line, std::int64_t stride) const {
  constexpr std::int64_t kLongRun = 6;
  for (std::int64_t back = 1; back < kLongRun; ++back) {
    if (!saw(static_cast<std::uint32_t>(line - back * stride))) return false;
  }
  return true;
}

void MissHistory::add(std::int64_t line) {
  const auto low = static_cast<std::uint32_t>(line);
  seen_[slot_of(low)] = low;
  latest_[misses_++ % latest_.size()] = low;
}

}  // namespace far
