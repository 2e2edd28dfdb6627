#include "cli/control/size/history.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

namespace far::cli::sizing {
namespace {

using Event = History::Event;

/// In seconds. Within the first, a stream has gone from one page of a pair to the other, whatever
/// else was going on. Beyond the second, the two uses have nothing to do with each other.
constexpr double kQuickGap = 150e-6;
constexpr double kLongestGap = 20e-3;
/// How many faults to either side are asked about a slower one, and how many of those count.
constexpr std::size_t kNearInTime = 24;
constexpr std::size_t kNearInHeap = 10;
/// Of reads at random, half are opposed, or somewhat fewer by chance.
constexpr double kOpposedAtRandom = 0.4;

/// What was seen of one use.
struct Fault {
  std::size_t event = 0;
  Sample sample;
  /// The other of its pair was away at the time, or had just come back.
  bool has_witness = false;
  /// If both came back: the seconds between them, which are negative if the higher was first.
  std::optional<double> gap;
};

struct PageState {
  std::uint32_t index = 0;
  bool is_live = false;
  std::optional<double> away_since;
  std::vector<std::size_t> open_looks;
  std::optional<std::size_t> last_event;
  std::optional<std::size_t> last_fault;
};

/// Leaves only the pages that were sampled to the end, and returns their level.
int drop_thinned(std::vector<Sample>& samples) {
  int level = 0;
  std::unordered_map<std::uint32_t, int> levels;
  for (const Sample& sample : samples) {
    if (sample.kind == Sample::Kind::thinned) level = std::max<int>(level, sample.level);
    if (sample.kind == Sample::Kind::born) levels[sample.page] = sample.level;
  }
  std::erase_if(samples, [&](const Sample& sample) {
    return sample.kind == Sample::Kind::thinned || levels[sample.page] < level;
  });
  return level;
}

void pair_up(Fault& fault, const PageState& own, const PageState& other,
             std::vector<Fault>& faults) {
  fault.has_witness = other.away_since.has_value();
  if (!other.last_fault || !own.away_since) return;
  Fault& first = faults[*other.last_fault];
  if (first.gap || first.sample.seconds < *own.away_since) return;
  const double gap = fault.sample.seconds - first.sample.seconds - first.sample.wait;
  fault.has_witness = true;
  if (gap > kLongestGap) return;
  first.gap = fault.gap = std::copysign(std::max(gap, 1e-9), fault.sample.page % 2 == 1 ? 1 : -1);
}

/// The share of the pairs that are nearest to this one, in time and in the heap, that came back in
/// the opposite order. Pairs are numbered as their pages were first filled.
double share_opposed(std::span<const Fault* const> pairs, std::size_t index) {
  const Fault& own = *pairs[index];
  const std::size_t first = index - std::min(index, kNearInTime);
  const std::size_t end = std::min(index + kNearInTime + 1, pairs.size());
  const auto around = pairs.first(end).subspan(first);
  std::vector<const Fault*> near(around.begin(), around.end());
  std::erase_if(near,
                [&](const Fault* other) { return other->sample.page / 2 == own.sample.page / 2; });
  std::ranges::stable_sort(near, {}, [&](const Fault* other) {
    return std::abs(std::int64_t{other->sample.page} - own.sample.page);
  });
  near.resize(std::min(near.size(), kNearInHeap));
  const auto is_opposed = [&](const Fault* other) { return *other->gap * *own.gap < 0; };
  return static_cast<double>(std::ranges::count_if(near, is_opposed)) / kNearInHeap;
}

/// A stream reaches both of a pair at once, or else slowly, but always in the same order. Reads at
/// random that are so dense as to reach both soon come in either order.
void find_streams(std::span<const Fault> faults, std::vector<Event>& events) {
  std::vector<const Fault*> pairs;
  double latest = 0;
  for (const Fault& fault : faults) {
    if (fault.sample.kind == Sample::Kind::prefetched) continue;
    if (fault.gap) pairs.push_back(&fault);
    if (fault.has_witness) latest = fault.gap ? 0 : 1;
    events[fault.event].scattered = latest;
  }
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    if (std::abs(*pairs[index]->gap) <= kQuickGap) continue;
    events[pairs[index]->event].scattered =
        std::min(1.0, share_opposed(pairs, index) / kOpposedAtRandom);
  }
}

void count_threads(std::span<const Fault> faults, std::vector<Event>& events) {
  constexpr std::size_t kRecent = 16;
  for (std::size_t index = 0; index < faults.size(); ++index) {
    const std::size_t count = std::min(index + 1, kRecent);
    std::map<std::uint32_t, double> shares;
    for (const Fault& fault : faults.first(index + 1).last(count)) {
      shares[fault.sample.thread] += 1 / static_cast<double>(count);
    }
    double chance_of_same = 0;
    for (const auto& [thread, share] : shares) chance_of_same += share * share;
    events[faults[index].event].threads = 1 / chance_of_same;
  }
}

}  // namespace

History::History(std::vector<Sample> samples) {
  weight = std::ldexp(0.5, drop_thinned(samples));
  // A fault during an eviction would otherwise come before its own look.
  std::ranges::stable_sort(samples, {},
                           [](const Sample& sample) { return sample.seconds + sample.wait; });
  std::unordered_map<std::uint32_t, PageState> pages;
  std::vector<Fault> faults;
  std::size_t live = 0;
  const auto add_event = [&](PageState& page, const Sample& sample, Event::Kind kind) {
    const bool is_use = kind != Event::Kind::freed;
    for (const std::size_t look : std::exchange(page.open_looks, {})) {
      if (is_use) looks[look].wait = std::max(sample.seconds - looks[look].seconds, 0.0);
      looks[look].event = events.size();
    }
    live = live + (is_use ? 1 : 0) - (std::exchange(page.is_live, is_use) ? 1 : 0);
    page.away_since.reset();
    page.last_event = events.size();
    events.push_back({sample.seconds + sample.wait, page.index, kind});
  };
  for (const Sample& sample : samples) {
    const auto [found, is_new] = pages.try_emplace(sample.page);
    PageState& page = found->second;
    if (is_new) page.index = static_cast<std::uint32_t>(page_count++);
    switch (sample.kind) {
      case Sample::Kind::watched:
        page.away_since = page.away_since.value_or(sample.seconds);
        page.open_looks.push_back(looks.size());
        looks.push_back({.seconds = sample.seconds, .live = live});
        break;
      case Sample::Kind::changed:
        if (page.last_event) events[*page.last_event].changes = true;
        break;
      case Sample::Kind::missed:
      case Sample::Kind::prefetched: {
        Fault fault{events.size(), sample};
        if (const auto other = pages.find(sample.page ^ 1U); other != pages.end())
          pair_up(fault, page, other->second, faults);
        page.last_fault = faults.size();
        faults.push_back(fault);
        add_event(page, sample, Event::Kind::used);
        break;
      }
      case Sample::Kind::freed:
        add_event(page, sample, Event::Kind::freed);
        break;
      default:
        add_event(page, sample, Event::Kind::filled);
        // Until it is seen to be zeros.
        events.back().changes = true;
    }
  }
  find_streams(faults, events);
  count_threads(faults, events);
}

}  // namespace far::cli::sizing
