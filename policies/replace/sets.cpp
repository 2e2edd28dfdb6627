#include "policies/replace/sets.h"

#include <algorithm>
#include <array>

namespace far {
namespace {

constexpr std::uint64_t kMostSets = 1U << 26U;
constexpr std::size_t kMostCandidates = 8;
constexpr std::uint32_t kTimeMask = INT32_MAX;

std::uint64_t lines_in(CacheShape shape) { return shape.capacity.count / shape.line.count; }

std::uint32_t microsecond(Instant now) {
  return (now.time_since_epoch() / std::chrono::microseconds(1)) & kTimeMask;
}

}  // namespace

Sets::Sets(CacheShape shape, std::uint32_t ways)
    : set_count_(std::clamp<std::uint64_t>(lines_in(shape) / ways, 1, kMostSets)),
      ways_(std::max<std::uint64_t>(ways, lines_in(shape) / kMostSets)),
      sets_(Mapping::anonymous(Bytes{set_count_ * sizeof(LineQueue)})) {}

void Sets::insert(LineId line, std::uint64_t key, Instant now, Replacement& replacement) {
  const auto index = static_cast<std::uint32_t>(key % set_count_);
  LineQueue& set = set_at(index);
  if (set.length >= ways_) {
    // The grace starts now, since an instruction that needs both lines can run only from now on.
    const LineId loser = choose_loser(set, replacement);
    lines_.remove(set, loser);
    lines_.push(displaced_, loser, {.displaced = true, .set_or_time = microsecond(now)});
  }
  lines_.push(set, line, {.set_or_time = index});
}

LineId Sets::choose_loser(LineQueue& set, Replacement& replacement) {
  std::array<LineId, kMostCandidates> oldest{set.oldest};
  const std::size_t count = std::min<std::size_t>(set.length, oldest.size());
  for (std::size_t at = 1; at < count; ++at) oldest[at] = lines_.after(oldest[at - 1]);
  const LineId loser = replacement.coldest_of({oldest.data(), count});
  // Those that were spared go to the back, so that a wide set shows other candidates next time.
  set.oldest = loser;
  return loser;
}

void Sets::erase(LineId line) {
  const State state = lines_[line];
  lines_.remove(state.displaced ? displaced_ : set_at(state.set_or_time), line);
}

std::optional<LineId> Sets::due(Instant now) const {
  if (displaced_.empty()) return {};
  const std::chrono::microseconds waited{
      (microsecond(now) - lines_[displaced_.oldest].set_or_time) & kTimeMask};
  return waited >= kDisplacedGrace ? displaced_.front() : std::nullopt;
}

}  // namespace far
