#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace far::tuning {

inline constexpr std::size_t kMostStretches = 256;
inline constexpr std::size_t kMostFollowedObjects = 64;

/// The epochs from `first` up to `end`. Bit N of `objects` is set if object N is in use.
struct EpochRun {
  std::size_t first = 0;
  std::size_t end = 0;
  std::uint64_t objects = 0;
};

/// Splits a run where the set of objects in use changes. Each object gives the pages that it was
/// seen to use in each of `epochs`. Brief pauses, stray touches and the overlap at a change make no
/// stretch. The result covers every epoch, in order.
std::vector<EpochRun> split_into_stretches(std::span<const std::vector<double>> objects,
                                           std::size_t epochs);

}  // namespace far::tuning
