#include "cli/control/size/miss_curve.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "cli/control/size/history.h"
#include "policies/line_cache.h"

namespace far::cli::sizing {
namespace {

using Event = History::Event;
using Look = History::Look;
/// For each budget.
using Curve = std::vector<Traffic>;

/// Time is cut into slices of this many looks.
constexpr std::size_t kSliceLooks = 16;
constexpr std::size_t kNarrowestWindow = 64;
constexpr std::size_t kWidestWindow = 2048;

/// If a fair part of the job's uses are in streams, prefetches take some of each budget.
std::vector<double> usable_parts(const History& history, std::span<const double> budgets) {
  constexpr double kMostPagesAhead = 2500;
  double uses = 1;
  double streamed = 0;
  for (const Event& event : history.events) {
    if (event.kind == Event::Kind::used) ++uses, streamed += 1 - event.scattered;
  }
  std::vector<double> usable;
  for (const double budget : budgets) {
    usable.push_back(budget - std::min({budget / 5, budget * streamed / uses, kMostPagesAhead}));
  }
  return usable;
}

/// far keeps a part of a loop that does not fit, where LRU would fetch it all. It fetches the rest,
/// and more while it learns the loop and probes it.
double fetched_share_of_loop(double loop, double budget) {
  constexpr double kWaste = 1.4;
  return std::clamp((1 - budget / loop) * kWaste, 0.0, 1.0);
}

void add_fetch(Traffic& traffic, const Event& use, double pages, double share_if_streamed) {
  traffic.scattered += pages * use.scattered;
  traffic.serial += pages * use.scattered / use.threads;
  traffic.streamed += pages * (1 - use.scattered) * share_if_streamed;
}

/// Replays the uses that were seen through far's own policy, in which each sampled page is a line.
/// That leaves out all but one use of a page in each round of turns.
class Replay {
 public:
  Replay(const History& history, double budget)
      : weight_(history.weight), room_(budget / weight_), pages_(history.page_count) {
    const SectionConfig section{.line = kLine};
    cache_ = make_line_cache(section, kLine * static_cast<std::uint64_t>(std::ceil(room_)));
  }

  void take(const Event& event, Traffic& traffic) {
    Page& page = pages_[event.page];
    if (event.kind == Event::Kind::freed) {
      if (page.is_local) cache_->erase(event.page), --held_;
      page = {};
      return;
    }
    page.is_changed = page.is_changed || event.changes;
    if (page.is_local) return;
    const bool is_fetch = event.kind == Event::Kind::used;
    if (is_fetch) add_fetch(traffic, event, weight_, 1);
    // Far apart, so that the policy sees no scan in them, and more than a line if it is new.
    cache_->insert(event.page,
                   {.key = event.page * std::uint64_t{8},
                    .size = is_fetch ? kLine : kLine + Pages{1},
                    .prefetched = is_fetch && event.scattered < 0.5,
                    .ghost = page.ghost},
                   {});
    cache_->on_passed(event.page);
    page.is_local = true;
    for (++held_; static_cast<double>(held_) > room_; --held_) {
      const Victim victim = *cache_->take_coldest();
      if (pages_[victim.line].is_changed) traffic.written += weight_;
      pages_[victim.line] = {.ghost = victim.ghost};
    }
  }

 private:
  /// The policy is made for heaps of many chunks, as the samples then are.
  static constexpr Pages kLine{128};

  struct Page {
    bool is_local = false;
    bool is_changed = false;
    Ghost ghost = Ghost::none;
  };

  double weight_;
  double room_;
  std::size_t held_ = 0;
  std::vector<Page> pages_;
  std::unique_ptr<LineCache> cache_;
};

std::vector<Curve> replay(const History& history, std::span<const double> slice_ends,
                          std::span<const double> budgets) {
  std::vector<Curve> slices(slice_ends.size(), Curve(budgets.size()));
  for (std::size_t index = 0; index < budgets.size(); ++index) {
    Replay replay(history, budgets[index]);
    std::size_t slice = 0;
    for (const Event& event : history.events) {
      while (slice + 1 < slices.size() && event.seconds >= slice_ends[slice]) ++slice;
      replay.take(event, slices[slice][index]);
    }
  }
  return slices;
}

/// The looks of some stretch of time, in which the job is taken to do one thing.
///
/// The share of looks that wait for at most some time is the share of the heap that the job uses in
/// that time. LRU holds what was used in the time that fills the budget. So it misses at the rate
/// at which that share is then still growing.
class Window {
 public:
  Window(const History& history, std::span<const Look> looks)
      : history_(history), looks_(looks.begin(), looks.end()) {
    const double length = looks.back().seconds - looks.front().seconds;
    double live = 0;
    for (const Look& look : looks) live += static_cast<double>(look.live) / size();
    pages_each_ = live * history.weight / size();
    longest_wait_ = length * std::min(1.0, live / size());
    std::ranges::sort(looks_, {}, &Look::wait);
  }

  /// What moves in each second, if the budget fills up well within the window and within a round.
  std::optional<Traffic> rate(double budget) const {
    const double rank = budget / pages_each_;
    const double reach = std::min(std::sqrt(size()), (size() - rank) / 2);
    if (reach < kLeastReach) return {};
    const auto low = static_cast<std::size_t>(std::max(rank - reach, 0.0));
    const auto high = static_cast<std::size_t>(rank + reach);
    if (looks_[high].wait >= longest_wait_) return {};

    const auto band = std::span(looks_).first(high).subspan(low + 1);
    const double seconds = std::max(looks_[high].wait - looks_[low].wait, kShortestBand);
    const double each = pages_each_ / seconds;
    // A loop would be through by the time that it took the rest of the heap at this rate.
    const double lap = looks_[high].wait + seconds * (size() - static_cast<double>(high)) /
                                               static_cast<double>(high - low);
    const auto looped = std::ranges::upper_bound(looks_, lap, {}, &Look::wait) - looks_.begin();
    const double share = fetched_share_of_loop(static_cast<double>(looped) * pages_each_, budget);
    Traffic traffic;
    for (const Look& look : band) {
      const Event& use = history_.events[look.event];
      if (use.kind != Event::Kind::used) continue;
      add_fetch(traffic, use, each, share);
      if (use.changes) traffic.written += each * std::lerp(share, 1, use.scattered);
    }
    return traffic;
  }

 private:
  /// The rate is taken from at least so many looks on either side, and at least so many seconds.
  static constexpr double kLeastReach = 3;
  static constexpr double kShortestBand = 30e-6;

  double size() const { return static_cast<double>(looks_.size()); }

  const History& history_;
  /// The shortest wait first.
  std::vector<Look> looks_;
  double pages_each_ = 0;
  double longest_wait_ = 0;
};

/// The windows of each width around a point that moves on through the looks.
class Windows {
 public:
  explicit Windows(const History& history) : history_(history) {}

  /// The narrowest that can tell gives the answer, since it follows the job's phases best.
  std::optional<Traffic> rate(std::size_t middle, double budget) {
    const std::span<const Look> looks = history_.looks;
    for (std::size_t size = kNarrowestWindow; size <= std::min(kWidestWindow, looks.size());
         size *= 2) {
      // It moves in steps of an eighth, so that a wide one is seldom sorted again.
      const std::size_t start = (middle - std::min(middle, size / 2)) / (size / 8) * (size / 8);
      const std::size_t first = std::min(start, looks.size() - size);
      auto& [held_first, window] = by_size_[size];
      if (!window || held_first != first) window.emplace(history_, looks.subspan(first, size));
      held_first = first;
      if (const std::optional<Traffic> found = window->rate(budget)) return found;
    }
    return {};
  }

 private:
  const History& history_;
  std::map<std::size_t, std::pair<std::size_t, std::optional<Window>>> by_size_;
};

void add(Traffic& total, const Traffic& part, double times) {
  total.scattered += part.scattered * times;
  total.serial += part.serial * times;
  total.streamed += part.streamed * times;
  total.written += part.written * times;
}

}  // namespace

std::vector<Traffic> predict_traffic(std::vector<Sample> samples, Period counted,
                                     std::span<const double> whole_budgets) {
  const History history(std::move(samples));
  const std::vector<double> budgets = usable_parts(history, whole_budgets);
  std::vector<double> ends;
  for (std::size_t look = kSliceLooks; look < history.looks.size(); look += kSliceLooks) {
    ends.push_back(history.looks[look].seconds);
  }
  ends.push_back(counted.end);
  const std::vector<Curve> replayed = replay(history, ends, budgets);

  Windows windows(history);
  Curve total(budgets.size());
  double start = history.looks.empty() ? 0 : history.looks.front().seconds;
  for (std::size_t slice = 0; slice < ends.size(); start = ends[slice++]) {
    if (ends[slice] <= counted.start) continue;
    for (std::size_t index = 0; index < budgets.size(); ++index) {
      const std::optional<Traffic> rate =
          windows.rate(slice * kSliceLooks + kSliceLooks / 2, budgets[index]);
      const Traffic& seen = replayed[slice][index];
      Traffic traffic;
      add(traffic, rate.value_or(seen), rate ? std::max(ends[slice] - start, 0.0) : 1);
      // A window does not see that new data is written.
      traffic.written = std::max(traffic.written, seen.written);
      add(total[index], traffic, 1);
    }
  }
  return total;
}

}  // namespace far::cli::sizing
