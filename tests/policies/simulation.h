#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "policies/line_cache.h"
#include "policies/prefetcher.h"
#include "policies/replace/sets.h"

namespace far::test {

/// A section of 4K lines as the pager runs it. Hits are invisible, and a contiguous window becomes
/// one line for each chunk. A marker is fetched by itself, or with its whole chunk, and is held
/// back: it takes room, but the cache hears of it only when it is read or has waited too long.
class Simulation {
 public:
  Simulation(const SectionConfig& section, std::int64_t heap_pages, std::uint64_t budget_pages)
      : cache_(make_line_cache(section, Pages{budget_pages})),
        prefetcher_(make_prefetcher(section.prefetch, Pages{1})),
        merges_(section.ways == 0),
        budget_(budget_pages),
        pages_(heap_pages) {}

  /// Returns whether it missed.
  bool read(std::int64_t page, std::uint32_t thread = 0) {
    const LineId line = pages_.at(page).line;
    if (line != kFar && line != kHeldBack) return false;
    if (line == kFar) {
      ++misses;
      insert(fetch({page, page + 1}), false);
    } else {
      ++reports;
      release(std::ranges::find_if(markers_, [&](const Marker& it) { return it.contains(page); }));
    }
    while (!markers_.empty() && now_ - markers_.front().since > kLongestMarkerHold) {
      release(markers_.begin());
    }
    const auto kind = line == kFar ? Access::Kind::miss : Access::Kind::prefetched;
    carry_out(prefetcher_->on_access({page, thread, kind}, prefetch_room(Pages{budget_})));
    while (const auto victim = cache_->take_displaced(now_ += kDisplacedGrace)) evict(*victim);
    return line == kFar;
  }

  /// Fetches a range as one prefetched line that a stream has already passed.
  void preload(std::int64_t first, std::int64_t count) {
    cache_->on_passed(insert(fetch({first, first + count}), true));
  }

  std::uint64_t held() const { return held_; }
  void reset_counts() { misses = reports = fetched = in_whole_chunks = 0; }

  std::int64_t misses = 0;
  std::int64_t reports = 0;
  std::int64_t fetched = 0;
  std::int64_t in_whole_chunks = 0;

 private:
  static constexpr LineId kFar = UINT32_MAX;
  static constexpr LineId kHeldBack = kFar - 1;
  static constexpr std::chrono::seconds kLongestMarkerHold{2};
  static constexpr std::int64_t kChunk = kChunkPages.count;

  struct Range {
    std::int64_t first = 0;
    std::int64_t end = 0;
    bool contains(std::int64_t page) const { return first <= page && page < end; }
  };
  struct Marker : Range {
    Instant since;
  };
  struct Page {
    LineId line = kFar;
    Ghost ghost = Ghost::none;
  };

  bool in_heap(std::int64_t page) const { return page >= 0 && page < std::ssize(pages_); }
  bool is_far(std::int64_t page) const { return in_heap(page) && pages_[page].line == kFar; }

  void carry_out(const PrefetchPlan& plan) {
    for (std::int64_t at = 0; at < plan.passed.count; ++at) {
      const std::int64_t page = plan.passed.first + at * plan.passed.stride;
      if (in_heap(page)) cache_->on_passed(pages_[page].line);
    }
    for (const Window& window : plan.windows) prefetch(window);
  }

  void prefetch(const Window& window) {
    const bool merges = merges_ && std::abs(window.stride) == 1;
    for (std::int64_t at = 0; at < window.count; ++at) {
      const std::int64_t page = window.first + at * window.stride;
      if (!is_far(page)) continue;
      std::int64_t last = page;
      for (; merges && at + 1 < window.count && is_far(last + window.stride) &&
             (last + window.stride) / kChunk == page / kChunk;
           ++at) {
        last += window.stride;
      }
      const Range range{std::min(page, last), std::max(page, last) + 1};
      const bool whole = range.end - range.first == kChunk;
      if (whole) in_whole_chunks += kChunk;
      if (!window.marker || !range.contains(*window.marker)) {
        insert(fetch(range), true);
        continue;
      }
      const Range marker = whole ? range : Range{*window.marker, *window.marker + 1};
      markers_.push_back({fetch(marker), now_});
      for (const Range rest : {Range{range.first, marker.first}, Range{marker.end, range.end}}) {
        if (rest.first < rest.end) insert(fetch(rest), true);
      }
    }
  }

  Range fetch(Range range) {
    const auto size = static_cast<std::uint64_t>(range.end - range.first);
    while (held_ + size > budget_) evict(cache_->take_coldest().value());
    for (std::int64_t page = range.first; page < range.end; ++page) pages_[page].line = kHeldBack;
    held_ += size;
    fetched += range.end - range.first;
    return range;
  }

  void release(const std::deque<Marker>::iterator& marker) {
    insert(*marker, true);
    markers_.erase(marker);
  }

  LineId insert(Range range, bool prefetched) {
    if (spare_.empty()) {
      spare_.push_back(static_cast<LineId>(lines_.size()));
      lines_.emplace_back();
    }
    const LineId line = spare_.back();
    spare_.pop_back();
    lines_[line] = range;
    const auto key = static_cast<std::uint64_t>(range.first);
    const Pages size{static_cast<std::uint64_t>(range.end - range.first)};
    cache_->insert(line, {key, size, prefetched, pages_[key].ghost}, now_);
    std::fill(pages_.begin() + range.first, pages_.begin() + range.end, Page{line});
    return line;
  }

  void evict(Victim victim) {
    const Range range = lines_[victim.line];
    std::fill(pages_.begin() + range.first, pages_.begin() + range.end, Page{kFar, victim.ghost});
    held_ -= range.end - range.first;
    spare_.push_back(victim.line);
  }

  std::unique_ptr<LineCache> cache_;
  std::unique_ptr<Prefetcher> prefetcher_;
  bool merges_;
  std::uint64_t budget_;
  std::uint64_t held_ = 0;
  std::vector<Page> pages_;
  std::vector<Range> lines_;
  /// Oldest first.
  std::deque<Marker> markers_;
  std::vector<LineId> spare_;
  Instant now_;
};

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(limit));
  }
  double fraction() { return std::ldexp(static_cast<double>(engine_() >> 11U), -53); }

 private:
  std::mt19937_64 engine_;
};

/// Ranks from zero, the most popular, with exponent 0.99.
class Zipf {
 public:
  explicit Zipf(std::int64_t count) : sums_(count) {
    for (std::int64_t rank = 0; rank < count; ++rank) sums_[rank] = std::pow(rank + 1, -0.99);
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
  }
  std::int64_t draw(Dice& dice) const {
    return std::lower_bound(sums_.begin(), sums_.end(), dice.fraction() * sums_.back()) -
           sums_.begin();
  }
  /// The share of draws that miss a cache of the `count` most popular.
  double ideal_miss_ratio(std::int64_t count) const { return 1 - sums_[count - 1] / sums_.back(); }

 private:
  std::vector<double> sums_;
};

inline double ratio(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace far::test
