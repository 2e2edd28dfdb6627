#include "client/pager/fetch/work_queue.h"

#include <bit>
#include <ranges>

namespace far {
namespace {

using Action = WorkQueue::Action;
using LineState = Line::State;

constexpr std::size_t kActions = static_cast<std::size_t>(Action::fetch) + 1;
constexpr std::size_t kMostItems = 2 * std::size_t{shim::HintRing::kCapacity};
/// Every miss searches them.
constexpr std::size_t kMostPrefetches = 1024;
constexpr std::size_t kMostCompared = 16;
/// For each round, in page entries. Finding a part's region and chunk costs as much as a few.
constexpr std::int64_t kWorkAllowed = 4096;
constexpr std::int64_t kWorkOfPart = 16;
/// Victims leave in order, so a fault that needs room waits behind at most this much.
constexpr Pages kMostLeaving = kChunkPages * 8;
constexpr Pages kMostRoomWanted{256};
constexpr Duration kKeepReviewPeriod = std::chrono::milliseconds(200);

/// The first part of `rest` that lies in one region and in one chunk with a table. Moves `rest` up
/// to it, or past a chunk that has none.
std::optional<Region> next_part(const Process& process, PageRange& rest) {
  if (process.pages.find(rest.first) == nullptr) {
    rest.first = process.pages.first_chunk_from(rest.first).value_or(rest.end);
    if (rest.empty()) return {};
  }
  const PageRange chunk = first_chunk_of(rest);
  const std::optional<Region> part = process.regions.first_within(chunk);
  rest.first = part ? part->range.first : chunk.end;
  return part;
}

}  // namespace

struct WorkQueue::Item {
  Action action{};
  /// What is left of it.
  PageRange range;
  Pages fetched;
  /// These two are for a prefetch.
  std::uint8_t section = 0;
  bool marker = false;
};

struct WorkQueue::State {
  std::deque<Item>& operator[](Action action) {
    return ranks[static_cast<std::size_t>(action == Action::mark_cold ? Action::evict : action)];
  }

  std::array<std::deque<Item>, kActions> ranks;
  /// The job's limit on what is kept local when that was last followed, or zero if it must be
  /// again.
  Pages keep_limit_seen;
  Instant next_keep_review;
};

void WorkQueue::push(Process& process, Action rank, const Item& item) {
  if (item.range.empty()) return;
  std::deque<Item>& items = process.state<State>()[rank];
  const bool is_full = items.size() >= (rank == Action::prefetch ? kMostPrefetches : kMostItems);
  // These go by the regions, so a wider range only takes longer, and none may be lost.
  const bool may_widen =
      (rank == Action::follow_keeps || rank == Action::fetch_kept) && !items.empty();
  if (may_widen && (is_full || items.back().range.end == item.range.first)) {
    items.back().range = hull_of(items.back().range, item.range);
  } else if (!is_full) {
    items.push_back(item);
  }
  process.activate();
}

void WorkQueue::add(Process& process, Action action, PageRange range) {
  const std::deque<Item>& departures = process.state<State>()[Action::evict];
  const auto overlaps = [&](const Item& item) { return item.range.overlaps(range); };
  const bool is_too_early = action == Action::fetch && (departures.size() > kMostCompared ||
                                                        std::ranges::any_of(departures, overlaps));
  push(process, is_too_early ? Action::refetch : action, {action, range.within(kUserSpace)});
}

void WorkQueue::prefetch(Process& process, PageRange range, std::uint8_t section, bool marker) {
  // A window that waits for room is planned again at each fault, and must ask for that room once.
  const auto is_repeat = [&](const Item& item) { return range.within(item.range) == range; };
  const std::deque<Item>& queued = process.state<State>()[Action::prefetch];
  if (std::ranges::any_of(queued | std::views::reverse | std::views::take(kMostCompared),
                          is_repeat))
    return;
  push(process, Action::prefetch, {Action::prefetch, range, {}, section, marker});
}

std::optional<PageRange> WorkQueue::prefetch_around(const Process& process, PageNumber page) {
  for (const Item& item : process.state<State>()[Action::prefetch]) {
    if (item.range.contains(page)) return item.range;
  }
  return {};
}

void WorkQueue::cancel(Process& process, Action action, PageRange range) {
  std::erase_if(process.state<State>()[action],
                [&](const Item& item) { return item.range.overlaps(range); });
}

void WorkQueue::review_keeps(Process& process) { process.state<State>().keep_limit_seen = {}; }

std::size_t WorkQueue::size(const Process& process, Action action) {
  return process.state<State>()[action].size();
}

bool WorkQueue::has_work(const Process& process) {
  return !std::ranges::all_of(process.state<State>().ranks, &std::deque<Item>::empty);
}

/// After a restart, a remap or a rise of the limit, more may be due to be kept local.
void WorkQueue::follow_keep_limit(Process& process) const {
  auto& state = process.state<State>();
  const Pages limit = process.job.keep_limit();
  state.keep_limit_seen = std::min(state.keep_limit_seen, limit);
  // After a restart, only the survey tells which pages are local.
  if (limit == state.keep_limit_seen || now_ < state.next_keep_review || !process.survey.empty()) {
    return;
  }
  state.keep_limit_seen = limit;
  state.next_keep_review = now_ + kKeepReviewPeriod;
  for (const Region& region : process.regions.within(kUserSpace)) {
    if (region.traits.kept_local) add(process, Action::follow_keeps, region.range);
  }
}

Instant WorkQueue::advance(Process& process) {
  if (!process.fence.may_serve()) return kNever;
  if (process.record.has_kept_local) follow_keep_limit(process);
  auto& state = process.state<State>();
  const bool has_task = process.fence.has_task();
  work_left_ = kWorkAllowed;
  for (std::deque<Item>& items : state.ranks) {
    if (items.empty()) continue;
    // An eviction may be meant for pages that are about to be let go, and a refetch for its
    // victims.
    if (&items == &state[Action::evict] && !state[Action::follow_keeps].empty()) continue;
    if (&items == &state[Action::refetch] && (has_task || !state[Action::evict].empty())) continue;
    while (!items.empty() && work_left_ > 0) {
      Item& item = items.front();
      work_left_ -= kWorkOfPart;
      if (const std::optional<Region> part = next_part(process, item.range)) {
        if (!step(process, item, *part)) break;
        work_left_ -= static_cast<std::int64_t>(part->range.size().count);
        item.range.first = part->range.end;
      }
      if (item.range.empty()) items.pop_front();
    }
  }
  for (const Item& item : state[Action::prefetch]) {
    process.job.sections[item.section].share.want(item.range.size());
  }
  return work_left_ <= 0 ? now_ : kNever;
}

bool WorkQueue::step(Process& process, Item& item, const Region& part) {
  switch (item.action) {
    case Action::recall:
      process.pages.for_each_slot(part.range, [&](PageNumber page, const PageEntry& entry) {
        // The next walk frees those that may be in a task.
        if (entry.local() &&
            (!process.fence.has_task() || residency_[entry.line()].state < LineState::leaving)) {
          process.release_slot(page);
        }
      });
      [[fallthrough]];
    case Action::prefetch:
      return fetch_runs(process, item, part.range, part.traits.section);
    case Action::fill:
      return fill(process, part);
    case Action::follow_keeps:
      if (!part.traits.kept_local) {
        residency_.regroup(process, part, {LineState::kept_local}, LineState::cached);
        return true;
      }
      if (process.fence.has_task()) return false;
      residency_.keep_marked(process, part.range);
      if (std::ranges::any_of(process.pages.entries(part.range), &PageEntry::remote)) {
        add(process, Action::fetch_kept, part.range);
      }
      return true;
    case Action::evict:
    case Action::mark_cold:
      return part.traits.kept_local || process.job.record.recalled ||
             send_away(process, item, part);
    default:
      return (item.action == Action::fetch_kept && !part.traits.kept_local) ||
             fetch_hinted(process, item, part);
  }
}

bool WorkQueue::fill(Process& process, const Region& part) {
  Share& share = process.job.sections[part.traits.section].share;
  if (part.range.size() < kChunkPages || part.traits.undecidable || !process.fence.may_evict() ||
      slots_.is_full(process.job, process) ||
      std::ranges::any_of(process.pages.entries(part.range), &PageEntry::used)) {
    return true;
  }
  const Verdict verdict = judge_prefetch(process, share, kChunkPages);
  if (verdict != Verdict::wait)
    return verdict == Verdict::skip || fetcher_.fill(process, part.range, part.traits.section);
  share.want(kChunkPages * size(process, Action::fill));
  return false;
}

bool WorkQueue::send_away(Process& process, const Item& item, const Region& part) {
  if (item.action == Action::mark_cold || !process.fence.may_evict() ||
      slots_.is_full(process.job, process)) {
    residency_.regroup(process, part, {LineState::cached}, LineState::cold);
    return true;
  }
  if (process.job.sections[part.traits.section].share.leaving() >= kMostLeaving) return false;
  residency_.regroup(process, part, {LineState::cached, LineState::cold}, LineState::leaving);
  return true;
}

bool WorkQueue::fetch_hinted(Process& process, Item& item, const Region& part) {
  residency_.regroup(process, part, {LineState::cold}, LineState::cached);
  if (!process.fence.has_task()) {
    residency_.regroup(process, part, {LineState::leaving}, LineState::cached);
  }
  const Section& home = process.job.sections[part.traits.section];
  const Pages line = home.config.line;
  const PageRange lines =
      hull_of(block_around(part.range.first, line), block_around(part.range.end - Pages{1}, line))
          .within(process.regions.find(part.range.first)->range);
  work_left_ -= static_cast<std::int64_t>((lines.size() - part.range.size()).count);
  const Pages longest{std::bit_floor(home.share.replaceable().count / 8)};
  bool goes_on = true;
  for_each_piece(lines, std::clamp(longest, line, kChunkPages), [&](PageRange piece) {
    goes_on = goes_on && fetch_runs(process, item, piece, part.traits.section);
  });
  const auto is_leaving = [&](const PageEntry& entry) {
    return entry.local() && residency_[entry.line()].state == LineState::leaving;
  };
  if (goes_on && std::ranges::any_of(process.pages.entries(part.range), is_leaving)) {
    push(process, Action::refetch, {item.action, part.range});
  }
  return goes_on;
}

bool WorkQueue::fetch_runs(Process& process, Item& item, PageRange range, std::uint8_t section) {
  Share& share = process.job.sections[section].share;
  const bool is_hinted = item.action > Action::recall;
  // Zeros between remote pages come too, which keeps a chunk whole. A recall has no room for them.
  const auto comes =
      std::mem_fn(item.action == Action::recall ? &PageEntry::remote : &PageEntry::absent);
  bool waits = false;
  for_each_run(range, process.pages.entries(range), comes, [&](PageRange run) {
    if (waits || std::ranges::none_of(process.pages.entries(run), &PageEntry::remote)) return;
    const Verdict verdict = is_hinted ? judge_hinted(process, item, share, run.size())
                                      : judge_prefetch(process, share, run.size());
    if (verdict == Verdict::stop) item.range.end = item.range.first;
    if (verdict == Verdict::skip || verdict == Verdict::stop) return;
    waits = verdict == Verdict::wait || !fetcher_.prefetch(process, run, section, item.marker);
    if (waits) return;
    item.marker = false;
    item.fetched += run.size();
    if (!is_hinted) item.range.first = run.end;
  });
  return !waits;
}

WorkQueue::Verdict WorkQueue::judge_prefetch(const Process& process, const Share& share,
                                             Pages size) const {
  // Its pages count only on their way, and the job's other processes need room meanwhile.
  if (process.fence.is_coming_home()) {
    return share.incoming() <= share.limit() / 4 ? Verdict::start : Verdict::wait;
  }
  const bool no_room_comes = share.exhausted() || process.fence.late_since();
  if (size > share.limit() / 2 || (no_room_comes && share.room() < kChunkPages))
    return Verdict::skip;
  // With the nodes full no room will come, and the stream's pages would stay local anyway.
  const bool fits = share.can_spare(size) || slots_.is_full(process.job, process);
  return fits && !process.job.is_at_ceiling(size) ? Verdict::start : Verdict::wait;
}

WorkQueue::Verdict WorkQueue::judge_hinted(Process& process, const Item& item, Share& share,
                                           Pages size) const {
  const Pages half = share.replaceable() / 2;
  const bool no_room_comes =
      share.room() < size &&
      (share.exhausted() || process.fence.late_since() || slots_.is_full(process.job, process));
  // More would push out what this item has brought, or pass the limit on what is kept.
  if (item.action == Action::fetch && (item.fetched >= half || no_room_comes)) return Verdict::stop;
  if (item.action == Action::fetch_kept) {
    if (share.kept_local() >= process.job.keep_limit(share)) return Verdict::skip;
    if (no_room_comes) return review_keeps(process), Verdict::skip;
  }
  if (!share.can_spare(size)) {
    const Pages queued{WorkQueue::size(process, Action::fetch)};
    share.want(size + std::min({queued, kMostRoomWanted, half / 4}));
    return Verdict::wait;
  }
  const bool crowds = share.incoming() + size > half || !fetcher_.has_plenty_of_buffers(size);
  return crowds ? Verdict::wait : Verdict::start;
}

}  // namespace far
