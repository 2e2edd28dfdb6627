#include "client/pager/hint_runner.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace far {
namespace {

using Kind = Errand::Kind;

constexpr std::size_t kMostErrands = 2 * std::size_t{shim::HintRing::kCapacity};
/// For each poll, in page entries. Finding a part's region and chunk costs as much as a few.
constexpr std::int64_t kWorkAllowed = 4096;
constexpr std::int64_t kWorkOfPart = 16;
/// Victims leave in order, so a fault that needs room waits behind at most this much.
constexpr Pages kMostLeaving = kChunkPages * 8;
constexpr Pages kMostRoomWanted{256};
constexpr Duration kPinReviewPeriod = std::chrono::milliseconds(200);

bool is_remote(const PageEntry& entry) { return entry.absent() && entry.slot != Slot::none; }

void enqueue(Context& context, Process& process, std::deque<Errand>& errands, Errand errand) {
  errand.range = errand.range.within(kUserSpace);
  if (errand.range.empty() || errands.size() == kMostErrands) return;
  errands.push_back(errand);
  context.activate(process);
}

/// For errands that go by the regions' pins. None is lost, and a wider range only takes longer.
void enqueue_or_widen(Context& context, Process& process, std::deque<Errand>& errands,
                      Errand errand) {
  const bool widens = errands.size() == kMostErrands ||
                      (!errands.empty() && errands.back().range.end == errand.range.first);
  if (!widens) return enqueue(context, process, errands, errand);
  PageRange& last = errands.back().range;
  last = PageRange{std::min(last.first, errand.range.first), std::max(last.end, errand.range.end)}
             .within(kUserSpace);
}

bool may_be_sent_away(const HintQueues& hints, PageRange range) {
  constexpr std::size_t kMostCompared = 16;
  return hints.departures.size() > kMostCompared ||
         std::ranges::any_of(hints.departures,
                             [&](const Errand& errand) { return errand.range.overlaps(range); });
}

/// The first part of `rest` that lies in one region and in one chunk with a table. Moves `rest` up
/// to it, or past a chunk that has none.
std::optional<Region> next_part(const Process& process, PageRange& rest) {
  if (process.pages.find(rest.first) == nullptr) {
    rest.first = process.pages.first_chunk_from(rest.first).value_or(rest.end);
    if (rest.empty()) return {};
  }
  const PageRange chunk = first_chunk_of(rest);
  const std::optional<PageRange> part = process.regions.first_within(chunk);
  rest.first = part ? part->first : chunk.end;
  if (!part) return {};
  return Region{*part, process.regions.find(part->first)->traits};
}

PageRange whole_lines(PageRange range, Pages line) {
  return {range.first.rounded_down(line), (range.end - Pages{1}).rounded_down(line) + line};
}

}  // namespace

void fetch_ahead(Context& context, Process& process, PageRange range) {
  HintQueues& hints = process.hints;
  enqueue(context, process, may_be_sent_away(hints, range) ? hints.refetches : hints.fetches,
          {Kind::fetch, range});
}

void send_away_first(Context& context, Process& process, PageRange range) {
  enqueue(context, process, process.hints.departures, {Kind::cold, range});
}

void send_away_now(Context& context, Process& process, PageRange range) {
  enqueue(context, process, process.hints.departures, {Kind::evict, range});
}

void follow_pins(Context& context, Process& process, PageRange range) {
  enqueue_or_widen(context, process, process.hints.repins, {Kind::follow_pins, range});
}

void HintRunner::review_pins(Process& process) {
  HintQueues& hints = process.hints;
  Pages limit;
  for (const Share& share : process.job.shares) limit += process.job.pin_limit(share);
  hints.pin_limit_seen = std::min(hints.pin_limit_seen, limit);
  if (limit == hints.pin_limit_seen) return;
  // After a restart, only the survey tells which pages are local.
  if (context_.now < hints.next_pin_review || !process.unknowns.empty()) return;
  hints.pin_limit_seen = limit;
  hints.next_pin_review = context_.now + kPinReviewPeriod;
  for (const Region& region : process.regions.within(kUserSpace)) {
    if (region.traits.pinned) follow_pins(context_, process, region.range);
  }
}

bool HintRunner::advance(Process& process, std::vector<Process*>& chosen) {
  if (!process.space || process.gone || process.is_behind()) return false;
  if (process.record.has_pins) review_pins(process);
  HintQueues& hints = process.hints;
  if (hints.empty()) return false;
  work_left_ = kWorkAllowed;
  work_through(process, hints.repins,
               [&](Errand&, const Region& part) { return repin(process, part); });
  // An eviction may be meant for pages that are about to be unpinned.
  if (hints.repins.empty()) {
    work_through(process, hints.departures, [&](Errand& errand, const Region& part) {
      return send_away(process, errand, part, chosen);
    });
  }
  const auto bring = [&](Errand& errand, const Region& part) {
    return fetch(process, errand, part);
  };
  work_through(process, hints.pinned_fetches, bring);
  if (!process.task_posted && hints.departures.empty())
    work_through(process, hints.refetches, bring);
  work_through(process, hints.fetches, bring);
  return work_left_ <= 0;
}

template <typename Step>
void HintRunner::work_through(Process& process, std::deque<Errand>& errands, Step step) {
  while (!errands.empty() && work_left_ > 0) {
    Errand& errand = errands.front();
    work_left_ -= kWorkOfPart;
    if (const std::optional<Region> part = next_part(process, errand.range)) {
      if (!step(errand, *part)) return;
      work_left_ -= static_cast<std::int64_t>(part->range.size().count);
      errand.range.first = part->range.end;
    }
    if (errand.range.empty()) errands.pop_front();
  }
}

bool HintRunner::repin(Process& process, const Region& part) {
  if (!part.traits.pinned) {
    context_.residency.restore(process, part, Line::State::kept, context_.now);
    return true;
  }
  // The evictor may have some of it in hand.
  if (process.task_posted) return false;
  context_.residency.keep(process, part);
  if (std::ranges::none_of(process.pages.entries(part.range), is_remote)) return true;
  enqueue_or_widen(context_, process, process.hints.pinned_fetches,
                   {Kind::fetch_pinned, part.range});
  return true;
}

bool HintRunner::send_away(Process& process, const Errand& errand, const Region& part,
                           std::vector<Process*>& chosen) {
  if (part.traits.pinned || process.job.record.recalled) return true;
  if (errand.kind == Kind::cold || !process.evicts() || context_.nodes_full(process.job)) {
    context_.residency.mark_cold(process, part);
    return true;
  }
  if (process.job.sections[part.traits.section].share->leaving >= kMostLeaving) return false;
  context_.residency.evict(process, part, chosen);
  return true;
}

bool HintRunner::fetch(Process& process, Errand& errand, const Region& part) {
  if (errand.kind == Kind::fetch_pinned && !part.traits.pinned) return true;
  const Section& home = process.job.sections[part.traits.section];
  context_.residency.restore(process, part, Line::State::cold, context_.now);
  if (!process.task_posted) {
    context_.residency.restore(process, part, Line::State::leaving, context_.now);
  }

  const PageRange range = whole_lines(part.range, home.config.line)
                              .within(process.regions.find(part.range.first)->range);
  work_left_ -= static_cast<std::int64_t>((range.size() - part.range.size()).count);
  const Pages longest = std::clamp(Pages{std::bit_floor(home.share->unpinned().count / 8)},
                                   home.config.line, kChunkPages);
  bool waits = false;
  for (PageNumber first = range.first.rounded_down(longest); first < range.end && !waits;
       first = first + longest) {
    const PageRange piece = range.within(PageRange::of(first, longest));
    for_each_run(piece, process.pages.entries(piece), std::mem_fn(&PageEntry::absent),
                 [&](PageRange run) {
                   waits = waits || !start_fetch(process, errand, run, part.traits.section);
                 });
  }
  const auto is_leaving = [&](const PageEntry& entry) {
    return entry.local() && context_.residency[entry.line()].state == Line::State::leaving;
  };
  if (!waits && std::ranges::any_of(process.pages.entries(part.range), is_leaving)) {
    enqueue(context_, process, process.hints.refetches, {errand.kind, part.range});
  }
  return !waits;
}

bool HintRunner::start_fetch(Process& process, Errand& errand, PageRange run,
                             std::uint8_t section) {
  if (std::ranges::none_of(process.pages.entries(run), is_remote)) return true;
  Share& share = *process.job.sections[section].share;
  // More would push out what this errand has brought, or pass the limit on pins.
  const bool enough = errand.kind == Kind::fetch ? errand.fetched >= share.unpinned() / 2
                                                 : share.kept >= process.job.pin_limit(share);
  const bool no_room_comes =
      share.exhausted || process.late_since || context_.nodes_full(process.job);
  if (enough || (no_room_comes && share.room() < run.size())) {
    if (errand.kind == Kind::fetch) errand.range.end = errand.range.first;
    if (errand.kind == Kind::fetch_pinned && !enough) process.hints.pin_limit_seen = {};
    return true;
  }
  if (share.faults_wait || share.room() < run.size()) {
    share.wanted += run.size() + std::min({Pages{process.hints.fetches.size()}, kMostRoomWanted,
                                           share.unpinned() / 8});
    return false;
  }
  if (share.incoming + run.size() > share.unpinned() / 2 ||
      !context_.transfers.has_plenty(run.size()) ||
      !installer_.start(process, run, section, Urgency::prefetch)) {
    return false;
  }
  errand.fetched += run.size();
  return true;
}

}  // namespace far
