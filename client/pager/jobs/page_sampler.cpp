#include "client/pager/jobs/page_sampler.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace far {
namespace {

using namespace std::chrono_literals;
using Kind = Sample::Kind;

constexpr std::size_t kMostPairs = 256;
/// Too far for a small object to span, and near enough for a slow stream.
constexpr Pages kApart{4};
/// A block of this level is just large enough for a pair.
constexpr std::uint8_t kLowestLevel = 3;
constexpr std::uint8_t kHighestLevel = 44;

/// What a page's turn costs the job beside its wait: the move, the fault and the waking.
constexpr Duration kCostOfTurn = 40us;
/// A turn of pages that are away already costs only room in the log.
constexpr Duration kLeastCost = 25us;
/// One long wait says little about the next.
constexpr Duration kLongestCountedWait = 500us;
constexpr double kShareOfTime = 0.1;
constexpr Duration kLongestBacklog = 10ms;
/// At this age in seconds, the pace has halved.
constexpr double kMiddleAge = 20;
/// Beyond this, a page is told of only if it lives until its turn.
constexpr double kBirthsEachSecond = 8000;

std::uint64_t hash_of(std::uint32_t process, PageNumber page, std::uint8_t level) {
  std::uint64_t bits =
      page.index >> level ^ std::uint64_t{process} << 44U ^ std::uint64_t{level} << 58U;
  for (int step = 0; step < 3; ++step) bits = (bits ^ bits >> 31U) * 0x9e3779b97f4a7c15ULL;
  return bits >> 32U;
}

/// The half of the page's block at this level whose pair is also the whole block's.
PageRange chosen_half(std::uint32_t process, PageNumber page, std::uint8_t level) {
  const Pages half{1ULL << (level - 1U)};
  return PageRange::of(page.rounded_down(half * 2) + half * (hash_of(process, page, level) % 2),
                       half);
}

/// The lower page of the pair in the page's block.
PageNumber pair_in(std::uint32_t process, PageNumber page, std::uint8_t level) {
  for (; level > kLowestLevel; --level) page = chosen_half(process, page, level).first;
  return page.rounded_down(kApart * 2) + Pages{hash_of(process, page, level) % kApart.count};
}

std::uint8_t level_of(std::uint32_t process, PageNumber pair) {
  std::uint8_t level = kLowestLevel;
  while (level < kHighestLevel && chosen_half(process, pair, level + 1).contains(pair)) ++level;
  return level;
}

}  // namespace

template <typename Visit>
void PageSampler::for_each_page(std::uint32_t process, PageRange range, Visit visit) {
  const auto end = pairs_.lower_bound({process, range.end});
  const PageNumber first{Pages{range.first.index}.beyond(kApart).count};
  for (auto at = pairs_.lower_bound({process, first}); at != end;) {
    auto& [place, pair] = *at;
    for (std::size_t half = 0; half < pair.pages.size(); ++half) {
      Page& page = pair.pages[half];
      if (page.state != State::empty && range.contains(place.page + kApart * half))
        visit(pair, page);
    }
    const bool is_empty = std::ranges::count(pair.pages, State::empty, &Page::state) == 2;
    at = is_empty ? pairs_.erase(at) : std::next(at);
  }
}

std::vector<PageNumber> PageSampler::chosen_in(std::uint32_t process, PageRange range) const {
  std::vector<PageNumber> chosen;
  const Pages block{1ULL << level_};
  for (PageNumber at = range.first.rounded_down(block); at < range.end; at = at + block) {
    const PageNumber lower = pair_in(process, at, level_);
    for (const PageNumber page : {lower, lower + kApart}) {
      if (range.contains(page)) chosen.push_back(page);
    }
  }
  return chosen;
}

void PageSampler::on_filled(std::uint32_t process, PageRange range, Instant now) {
  const double births_allowed = kBirthsEachSecond * kMiddleAge * std::log1p(age(now) / kMiddleAge);
  for (const PageNumber chosen : chosen_in(process, range)) {
    const Place place{process, pair_in(process, chosen, kLowestLevel)};
    const auto [found, is_new] = pairs_.try_emplace(place);
    Pair& pair = found->second;
    if (is_new) pair = {pairs_ever_++, level_of(process, place.page), next_turn_of(place)};
    Page& page = pair.pages[chosen == place.page ? 0 : 1];
    if (page.state != State::empty) continue;
    page = {.state = State::local, .born = now};
    if (static_cast<double>(births_logged_) < births_allowed + kMostPairs * 8) announce(pair, page);
  }
  while (pairs_.size() > kMostPairs && level_ < kHighestLevel) thin(now);
}

void PageSampler::thin(Instant now) {
  ++level_;
  log_level(now);
  std::erase_if(pairs_, [&](const auto& entry) { return entry.second.level < level_; });
  for (auto& [place, pair] : pairs_) pair.turn = next_turn_of(place);
}

/// By the golden ratio, any few turns in a row are spread evenly over the heap.
double PageSampler::next_turn_of(Place place) const {
  const auto block = static_cast<double>((place.page.index >> level_) + place.process);
  const double ahead = block * std::numbers::phi - round_;
  return round_ + ahead - std::floor(ahead);
}

void PageSampler::on_event(std::uint32_t process, shim::TraceEvent::Kind kind, PageRange range,
                           std::uint64_t value, Instant now) {
  using Traced = shim::TraceEvent::Kind;
  const Duration wait = std::chrono::nanoseconds(value);
  switch (kind) {
    case Traced::zero_filled:
      on_arrived(process, range, Kind::refilled, {}, now);
      return on_filled(process, range, now);
    case Traced::fetched:
      return on_arrived(process, range, Kind::missed, wait, now);
    case Traced::prefetched:
      return on_arrived(process, range, Kind::prefetched, wait, now);
    case Traced::evicted:
      return on_left(process, range, value > 0, now);
    case Traced::discarded:
    case Traced::unmapped:
      return on_cleared(process, range, now);
    case Traced::moved:
      return on_moved(process, range, PageNumber{value}, now);
    default:
      return;
  }
}

void PageSampler::on_fault(Place place, std::uint32_t thread) {
  for_each_page(place.process, PageRange::of(place.page, Pages{1}),
                [&](Pair&, Page& page) { page.thread = thread; });
}

void PageSampler::keep_copy(Place place, const std::byte* content) {
  for_each_page(place.process, PageRange::of(place.page, Pages{1}),
                [&](Pair&, Page& page) { page.copy.assign(content, content + kPageSize); });
}

const std::byte* PageSampler::copy_of(Place place) {
  const std::byte* copy = nullptr;
  for_each_page(place.process, PageRange::of(place.page, Pages{1}), [&](Pair&, Page& page) {
    if (page.left_for_turn && !page.copy.empty()) copy = page.copy.data();
  });
  return copy;
}

void PageSampler::on_left(std::uint32_t process, PageRange range, bool has_changed, Instant now) {
  for_each_page(process, range, [&](Pair& pair, Page& page) {
    page.left_for_turn = std::exchange(page.state, State::away) == State::asked_to_leave;
    if (has_changed) log(pair, page, Kind::changed, now);
    if (page.left_for_turn) log(pair, page, Kind::watched, now);
  });
}

void PageSampler::on_arrived(std::uint32_t process, PageRange range, Kind kind, Duration wait,
                             Instant now) {
  if (wait > Duration{}) waits_.note_wait(wait, now);
  for_each_page(process, range, [&](Pair& pair, Page& page) {
    if (std::exchange(page.state, State::local) != State::away) return;
    Sample& sample = log(pair, page, kind, now - wait);
    sample.thread = std::exchange(page.thread, 0);
    sample.wait = std::chrono::duration<float>(wait).count();
    if (kind == Kind::missed && page.left_for_turn)
      usual_wait_ += (std::min(wait, kLongestCountedWait) - usual_wait_) / 32;
  });
}

void PageSampler::on_cleared(std::uint32_t process, PageRange range, Instant now) {
  for_each_page(process, range, [&](Pair& pair, Page& page) {
    if (!page.born) log(pair, page, Kind::freed, now);
    page = {};
  });
}

void PageSampler::on_moved(std::uint32_t process, PageRange source, PageNumber target,
                           Instant now) {
  on_cleared(process, PageRange::of(target, source.size()), now);
  for (auto at = pairs_.lower_bound({process, source.first});
       at != pairs_.end() && at->first.process == process &&
       source.contains(at->first.page + kApart);) {
    auto pair = pairs_.extract(at++);
    pair.key().page = target + (pair.key().page - source.first);
    pairs_.insert(std::move(pair));
  }
  on_cleared(process, source, now);
}

std::vector<PageSampler::Place> PageSampler::take_turns(Instant now) {
  std::vector<Place> victims;
  const double stretch = (1 + age(now) / kMiddleAge) / kShareOfTime;
  next_turn_ = std::max(next_turn_, now - kLongestBacklog);
  for (std::size_t turns = 0; next_turn_ <= now && turns < pairs_.size(); ++turns) {
    const auto turn_of = [](const auto& entry) { return entry.second.turn; };
    auto& [place, pair] = *std::ranges::min_element(pairs_, {}, turn_of);
    round_ = pair.turn++;
    // A page's fault is paid for now. Paying later would blind this just when the job turns busy.
    Duration cost{};
    for (std::size_t half = 0; half < pair.pages.size(); ++half) {
      Page& page = pair.pages[half];
      if (page.state == State::away) log(pair, page, Kind::watched, now);
      if (page.state == State::away || page.state == State::empty) continue;
      page.state = State::asked_to_leave;
      victims.push_back({place.process, place.page + kApart * half});
      cost += kCostOfTurn + usual_wait_;
    }
    next_turn_ += std::chrono::duration_cast<Duration>(std::max(cost, kLeastCost) * stretch);
  }
  return victims;
}

Sample& PageSampler::log(Pair& pair, Page& page, Kind kind, Instant now) {
  if (page.born) announce(pair, page);
  const auto half = static_cast<std::uint32_t>(&page - pair.pages.data());
  log_.push_back({.seconds = age(now), .page = pair.number * 2 + half, .kind = kind});
  return log_.back();
}

void PageSampler::announce(Pair& pair, Page& page) {
  ++births_logged_;
  log(pair, page, Kind::born, *std::exchange(page.born, {})).level = pair.level;
}

void PageSampler::log_level(Instant now) {
  log_.push_back({.seconds = age(now), .kind = Kind::thinned, .level = level_});
}

}  // namespace far
