#include "cli/tune/fetch_pattern.h"

#include <algorithm>

namespace far::cli {
namespace {

constexpr std::size_t kMostStrides = 16;
constexpr double kFewestStrides = 4;
/// A fetch that follows no stride costs as much as this many pages that do.
constexpr double kWeightOfStray = 8;

}  // namespace

bool FetchPattern::add(PageRange range) {
  for (std::size_t bits = 0; bits < tuning::kLineSizes; ++bits) {
    const std::uint64_t first = range.first.index >> bits;
    const std::uint64_t last = (range.end.index - 1) >> bits;
    const auto came_lately = [&](std::uint64_t line) {
      const PageRange pages = PageRange::of(PageNumber{line << bits}, Pages{1ULL << bits});
      return std::ranges::any_of(latest_, [&](PageRange old) { return old.overlaps(pages); });
    };
    const int known = (came_lately(first) ? 1 : 0) + (last != first && came_lately(last) ? 1 : 0);
    lines_[bits] += static_cast<double>(last - first + 1) - known;
  }

  const PageRange before = latest_[(fetches_ + latest_.size() - 1) % latest_.size()];
  const double pages = tuning::amount(range.size());
  const auto follows = [&](PageRange old) { return old.end == range.first; };
  const auto precedes = [&](PageRange old) { return old.first == range.end; };
  const bool backwards = std::ranges::any_of(latest_, precedes);
  const bool forwards = std::ranges::any_of(latest_, follows);
  if (backwards) {
    vote(-1, pages);
  } else if (pages > 1 || forwards) {
    vote(1, pages);
  } else {
    vote(static_cast<std::int64_t>(range.first.index - before.first.index), pages);
  }
  pages_ += pages;
  latest_[fetches_++ % latest_.size()] = range;
  return forwards || backwards;
}

// Misra and Gries's count of frequent items.
void FetchPattern::vote(std::int64_t stride, double pages) {
  votes_[stride] += pages;
  if (votes_.size() <= kMostStrides) return;
  for (auto at = votes_.begin(); at != votes_.end();) {
    at = --at->second <= 0 ? votes_.erase(at) : std::next(at);
  }
}

std::int64_t FetchPattern::stride() const {
  const auto best =
      std::ranges::max_element(votes_, {}, [](const auto& vote) { return vote.second; });
  if (best == votes_.end()) return 0;
  if (std::abs(best->first) != 1) {
    return best->second > std::max(pages_ / 2, kFewestStrides) ? best->first : 0;
  }
  double in_order = 0;
  for (const auto& [stride, pages] : votes_) in_order += std::abs(stride) == 1 ? pages : 0;
  return in_order > (pages_ - in_order) * kWeightOfStray ? best->first : 0;
}

}  // namespace far::cli
