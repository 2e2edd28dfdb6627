#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <numeric>
#include <random>
#include <ranges>
#include <vector>

#include "policies/line_cache.h"
#include "policies/prefetcher.h"
#include "policies/replace/sets.h"

namespace far::test {

/// A section of 4K lines as the pager runs it. Hits are invisible, and a contiguous window becomes
/// one line for each chunk. A marker is fetched by itself, or with its whole chunk, and is held
/// back: it takes room, but the cache hears of it only when it is read or has waited too long.
class Simulation final : Chunks {
 public:
  Simulation(const SectionConfig& section, std::int64_t heap_pages, std::uint64_t budget_pages)
      : cache_(make_line_cache(section, Pages{budget_pages})),
        prefetcher_(make_prefetcher(section.prefetch, Pages{1})),
        merges_(section.ways == 0),
        budget_(budget_pages),
        pages_(kBase + heap_pages),
        notes_((kBase + heap_pages + kChunk - 1) / kChunk) {}

  /// Returns whether it missed.
  bool read(std::int64_t page, std::uint32_t thread = 0) {
    page += kBase;
    const LineId line = pages_.at(page).line;
    if (line != kFar && line != kHeldBack) return false;
    Access access{page, thread, Access::Kind::miss, merges_ ? this : nullptr};
    if (line == kHeldBack) {
      ++reports;
      access.kind = Access::Kind::prefetched;
      release(std::ranges::find_if(markers_, [&](const Marker& it) { return it.contains(page); }));
    } else if (++misses; prefetcher_->recognizes(access, room())) {
      access.kind = Access::Kind::recognized;
      insert(fetch(far_run_around(page)), true);
    } else {
      insert(fetch({page, page + 1}), false);
    }
    while (!markers_.empty() && now_ - markers_.front().since > kLongestMarkerHold) {
      release(markers_.begin());
    }
    carry_out(prefetcher_->on_access(access, room()));
    while (const auto victim = cache_->take_displaced(now_ += kDisplacedGrace)) evict(*victim);
    return line == kFar;
  }

  /// Fetches a range as one prefetched line that a stream has already passed.
  void preload(std::int64_t first, std::int64_t count) {
    cache_->on_passed(insert(fetch({kBase + first, kBase + first + count}), true));
  }

  /// Writes whole chunks for the first time.
  void fill(std::int64_t first, std::int64_t count) {
    for (std::int64_t page = kBase + first; page < kBase + first + count; page += kChunk) {
      insert(fetch({page, page + kChunk}), false);
    }
  }

  /// Makes room as the pager does, in batches and ahead of need.
  void keep_slack() { slack_ = std::min<std::uint64_t>(budget_ / 32, 384); }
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
  /// Held markers that need a chunk's buffer are few.
  static constexpr int kLargestSmallBuffer = 32;
  static constexpr int kLargeBuffers = 14;
  /// No heap starts at address zero.
  static constexpr std::int64_t kBase = 2 * kChunk;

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

  bool in_heap(std::int64_t page) const { return page >= kBase && page < std::ssize(pages_); }
  bool is_far_page(std::int64_t page) const { return in_heap(page) && pages_[page].line == kFar; }
  Pages room() const { return prefetch_room(Pages{budget_}, cache_->loop_overflow()); }

  ChunkNote* note(std::int64_t chunk) override {
    return in_heap(chunk * kChunk) ? &notes_[chunk] : nullptr;
  }
  bool is_far(std::int64_t chunk) override {
    return std::ranges::count_if(std::views::iota(chunk * kChunk, (chunk + 1) * kChunk),
                                 [&](std::int64_t page) { return is_far_page(page); }) >=
           kFewestFar;
  }

  Range far_run_around(std::int64_t page) const {
    Range run{page, page + 1};
    while (run.first % kChunk != 0 && is_far_page(run.first - 1)) --run.first;
    while (run.end % kChunk != 0 && is_far_page(run.end)) ++run.end;
    return run;
  }

  void carry_out(const PrefetchPlan& plan) {
    for (std::int64_t at = 0; at < plan.passed.count; ++at) {
      const std::int64_t page = plan.passed.first + at * plan.passed.stride;
      if (in_heap(page)) cache_->on_passed(pages_[page].line);
    }
    for (const std::int64_t chunk : plan.finished) {
      if (chunk != 0) finish({chunk * kChunk, std::min((chunk + 1) * kChunk, std::ssize(pages_))});
    }
    for (const Window& window : plan.windows) prefetch(window);
  }

  void finish(Range chunk) {
    std::erase_if(markers_, [&](const Marker& marker) {
      if (!chunk.contains(marker.first)) return false;
      for (std::int64_t page = marker.first; page < marker.end; ++page) pages_[page].line = kFar;
      held_ -= marker.end - marker.first;
      return true;
    });
    std::vector<LineId> parts;
    for (std::int64_t page = chunk.first; page < chunk.end; ++page) {
      const LineId line = pages_[page].line;
      if (line >= kHeldBack || std::ranges::count(parts, line) > 0) continue;
      cache_->on_passed(line);
      parts.push_back(line);
    }
    if (parts.size() < 2 || !cache_->join(parts)) return;
    for (std::int64_t page = chunk.first; page < chunk.end; ++page) {
      if (pages_[page].line < kHeldBack) pages_[page].line = parts.front();
    }
    lines_[parts.front()] = chunk;
    spare_.insert(spare_.end(), parts.begin() + 1, parts.end());
  }

  void prefetch(const Window& window) {
    const bool merges = merges_ && std::abs(window.stride) == 1;
    std::optional<std::int64_t> mark = window.marker;
    for (std::int64_t at = 0; at < window.count; ++at) {
      const std::int64_t page = window.first + at * window.stride;
      if (!is_far_page(page)) continue;
      std::int64_t last = page;
      for (; merges && at + 1 < window.count && is_far_page(last + window.stride) &&
             (last + window.stride) / kChunk == page / kChunk;
           ++at) {
        last += window.stride;
      }
      const Range range{std::min(page, last), std::max(page, last) + 1};
      // In a whole chunk, the first far run from the marker on is held back.
      const bool in_chunk = window.count >= kChunk && mark && *mark / kChunk == page / kChunk;
      if (!mark || !(in_chunk ? *mark < range.end : range.contains(*mark))) {
        insert(fetch(range), true);
        continue;
      }
      Range marker{std::max(*mark, range.first), in_chunk ? range.end : *mark + 1};
      if (range.end - range.first == kChunk) marker = range;
      mark.reset();
      markers_.push_back({fetch(marker), now_});
      for (const Range rest : {Range{range.first, marker.first}, Range{marker.end, range.end}}) {
        if (rest.first < rest.end) insert(fetch(rest), true);
      }
    }
  }

  Range fetch(Range range) {
    const auto size = static_cast<std::uint64_t>(range.end - range.first);
    const auto is_large = [](const Marker& it) { return it.end - it.first > kLargestSmallBuffer; };
    if (size > kLargestSmallBuffer && std::ranges::count_if(markers_, is_large) >= kLargeBuffers) {
      release(std::ranges::find_if(markers_, is_large));
    }
    const bool is_short = held_ + size + slack_ / 8 > budget_;
    while (is_short && held_ + size + slack_ > budget_) {
      const std::optional<Victim> victim = cache_->take_coldest();
      victim ? evict(*victim) : release(markers_.begin());
    }
    for (std::int64_t page = range.first; page < range.end; ++page) pages_[page].line = kHeldBack;
    held_ += size;
    fetched += range.end - range.first;
    if (size == kChunk) in_whole_chunks += kChunk;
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
    for (std::int64_t page = range.first; page < range.end; ++page) {
      if (pages_[page].line != victim.line) continue;
      pages_[page] = {kFar, victim.ghost};
      --held_;
    }
    spare_.push_back(victim.line);
  }

  std::unique_ptr<LineCache> cache_;
  std::unique_ptr<Prefetcher> prefetcher_;
  bool merges_;
  std::uint64_t budget_;
  std::uint64_t slack_ = 0;
  std::uint64_t held_ = 0;
  std::vector<Page> pages_;
  std::vector<ChunkNote> notes_;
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
