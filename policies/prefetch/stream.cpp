#include "policies/prefetch/stream.h"

#include <bit>

#include "policies/prefetch/miss_history.h"
#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

constexpr std::int64_t kHighestLine = (std::int64_t{1} << 60U) - 1;
constexpr std::int64_t kFirstDepth = 4;
/// A walk this long is a scan, not one large object, and its depth grows four times as fast.
constexpr std::int64_t kProvenLines = 64;
constexpr std::int64_t kMostLocalLinesSkipped = 16;
constexpr std::int64_t kLongestStridedWindow = 256;
constexpr std::int64_t kMostChunksInWindow = 4;
constexpr std::int64_t kMostWindowsAhead = 3;

}  // namespace

Stream::Stream(std::int64_t line, std::int64_t stride, Pages line_size)
    : origin_(line),
      stride_(stride),
      depth_(kFirstDepth),
      chunk_lines_(static_cast<std::int32_t>(whole_lines(kChunkPages, line_size))) {
  // With these origins, a place that is a multiple of a chunk is where the walk enters a chunk.
  if (is_contiguous()) origin_ = stride > 0 ? 0 : kHighestLine;
  front_ = (line - origin_) / stride;
  position_ = front_ - 1;
  first_unpassed_ = front_;
  last_marker_ = position_;
}

std::optional<std::int64_t> Stream::place_of(std::int64_t line, std::int64_t last) const {
  const std::int64_t from = line_at(position_);
  const std::int64_t to = line_at(last);
  const bool within = stride_ > 0 ? from < line && line <= to : to <= line && line < from;
  if (!within || (line - origin_) % stride_ != 0) return {};
  return (line - origin_) / stride_;
}

bool Stream::expects(const Access& access) const {
  if (access.kind == Access::Kind::prefetched) return place_of(access.line, front_ - 1).has_value();
  const std::int64_t slack = std::min(depth_ / 2, kMostLocalLinesSkipped);
  const auto place = place_of(access.line, front_ + slack);
  return place && *place >= front_;
}

bool Stream::resembles(std::int64_t line, std::int64_t stride) const {
  return stride == stride_ && place_of(line, front_ + 4 * depth_);
}

bool Stream::asked_for_chunk_of(std::int64_t line) const {
  const std::int64_t place = (line - origin_) / stride_;
  return first_whole_ <= place && place < end_of_whole_;
}

void Stream::sweep(std::int64_t depth) {
  depth_ = depth;
  sweeps_ = true;
}

bool Stream::is_sweeping(std::int64_t line) const {
  return sweeps_ && is_near(line, MissHistory::kSweepWidth) && (line - origin_) / stride_ < front_;
}

bool Stream::interlocks(std::int64_t line, std::int64_t stride) const {
  const bool takes_the_rest =
      2 * stride == stride_ || (stride == stride_ && (line - origin_) % 2 != 0);
  return std::abs(stride_) == 2 && takes_the_rest && is_near(line, MissHistory::kSweepWidth);
}

bool Stream::is_near(std::int64_t line, std::int64_t distance) const {
  return std::abs(line - line_at(position_)) <= distance;
}

void Stream::doubt() {
  depth_ = std::max(depth_ / 2, kFirstDepth);
  doubted_ = true;
}

PrefetchPlan Stream::advance(const Access& access, std::int64_t limit) {
  const std::int64_t place = (access.line - origin_) / stride_;
  const std::int64_t progress = std::min(place, front_) - position_;
  const bool missed = access.kind == Access::Kind::miss;
  // Either its lines left before they were used, or this may be a stray that landed nearby.
  if (missed && place != front_) doubt();
  position_ = place;

  PrefetchPlan plan;
  plan.passed = take_passed();
  if (missed) {
    if (place > front_) first_unpassed_ = place;
    front_ = place + 1;
    last_marker_ = place;
  }
  deepen(progress, limit);
  fill(plan);
  return plan;
}

void Stream::deepen(std::int64_t progress, std::int64_t limit) {
  if (!doubted_ && travelled_ > 0) depth_ += travelled_ < kProvenLines ? progress : 4 * progress;
  doubted_ = false;
  travelled_ += progress;
  std::int64_t longest = kMostChunksInWindow * chunk_lines_;
  if (!is_contiguous()) longest = std::min(longest, kLongestStridedWindow);
  depth_ = std::min({std::max(depth_, kFirstDepth), kMostWindowsAhead * longest, limit});
}

/// A power of two that fits the depth twice, so that one window arrives while another is used.
std::int64_t Stream::step() const {
  const auto half = static_cast<std::uint64_t>(std::max<std::int64_t>(depth_ / 2, 1));
  return static_cast<std::int64_t>(std::bit_floor(half));
}

std::int64_t Stream::round_to_boundary(std::int64_t place) const {
  if (!is_contiguous()) return place;
  return place - place % std::min<std::int64_t>(step(), chunk_lines_);
}

// The pager may keep a contiguous window as one line, which is not passed until all of it is.
Window Stream::take_passed() {
  const std::int64_t first = first_unpassed_;
  first_unpassed_ = std::max(first, position_ >= front_ ? front_ : round_to_boundary(position_));
  return window_of(line_at(first), stride_, first_unpassed_ - first);
}

void Stream::fill(PrefetchPlan& plan) {
  const std::int64_t furthest_end = position_ + 1 + depth_;
  for (Window& window : plan.windows) {
    std::int64_t end = round_to_boundary(front_ + step());
    // With no marker ahead nothing would call again, so a short window is better than none.
    if (end > furthest_end && last_marker_ <= position_) end = round_to_boundary(furthest_end);
    if (end > furthest_end || end <= front_) return;
    window = marked_window(line_at(front_), stride_, end - front_, 0);
    if (is_contiguous() && front_ % chunk_lines_ == 0 && end % chunk_lines_ == 0) {
      if (end_of_whole_ != front_) first_whole_ = front_;
      end_of_whole_ = end;
    }
    last_marker_ = front_;
    front_ = end;
  }
}

}  // namespace far
