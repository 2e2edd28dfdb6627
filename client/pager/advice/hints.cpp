#include "client/pager/advice/hints.h"

#include <bit>
#include <cstring>

#include "client/pager/advice/phase_runner.h"
#include "client/pager/fetch/work_queue.h"
#include "client/pager/lines/away_pages.h"

namespace far {
namespace {

using Kind = shim::Hint::Kind;
using Action = WorkQueue::Action;

/// A step is a hint that is queued. Changing a region costs several.
constexpr std::int64_t kStepsInPoll = 512;
constexpr std::int64_t kStepsOfRegion = 8;
constexpr std::int64_t kStepsBeforeEvent = shim::HintRing::kCapacity * (1 + kStepsOfRegion);
/// Hints split no region beyond this, which leaves most records for the program's mappings.
constexpr std::size_t kMostRegionsToSplit = 65536;

struct RingState {
  /// How far the ring's first hint has been applied, if it spans many regions.
  PageNumber applied_up_to;
  /// So many of the ring's first hints were given before pages last left or moved.
  std::uint32_t outdated = 0;
  std::string phase_name;
};

RegionTraits with_hint(RegionTraits traits, Kind kind) {
  if (kind == Kind::keep_local || kind == Kind::stop_keeping)
    traits.kept_local = kind == Kind::keep_local;
  if (kind == Kind::normal) traits.pattern = Pattern::unknown;
  if (kind == Kind::sequential) traits.pattern = Pattern::sequential;
  if (kind == Kind::random) traits.pattern = Pattern::random;
  return traits;
}

bool may_split(Process& process) {
  EvictorLink::update_bill(process);
  // Half of the user's limit is left for mappings, which would otherwise stay local.
  const std::uint64_t room = process.job.quota.account.room(Resource::regions);
  return process.regions.size() + 2 <= std::min<std::uint64_t>(kMostRegionsToSplit, room);
}

/// Returns false if it ran out of steps.
bool retag(Process& process, const shim::Hint& hint, std::int64_t& steps) {
  const PageRange range = hint.range.within(kUserSpace);
  PageNumber& next = process.state<RingState>().applied_up_to;
  if (hint.kind == Kind::keep_local) process.mirror.edit()->has_kept_local = true;
  for (next = std::max(next, range.first); next < range.end;) {
    const std::optional<Region> part = process.regions.first_within({next, range.end});
    if (!part) break;
    if (steps <= 0) return false;
    steps -= kStepsOfRegion;
    next = part->range.end;
    const Region region = *process.regions.find(part->range.first);
    const RegionTraits traits = with_hint(region.traits, hint.kind);
    PageRange changed = part->range;
    if (traits != region.traits) {
      if (region.range != changed && !may_split(process)) {
        // An undoing that went too far costs only time; one that was lost would last.
        if (hint.kind != Kind::stop_keeping && hint.kind != Kind::normal) continue;
        changed = region.range;
      }
      process.regions.retag({changed, traits});
    } else if (hint.kind != Kind::keep_local) {
      continue;
    }
    if (hint.kind != Kind::keep_local && hint.kind != Kind::stop_keeping) continue;
    WorkQueue::add(process, Action::follow_keeps, changed);
  }
  return true;
}

void take_letters(Process& process, const shim::Hint& hint) {
  std::array<char, sizeof hint.range + 1> letters{};
  std::memcpy(letters.data(), &hint.range, sizeof hint.range);
  std::string& name = process.state<RingState>().phase_name;
  name += std::string_view(letters.data()).substr(0, shim::kLongestPhaseName - name.size());
  if (hint.kind == Kind::phase) PhaseRunner::mark(process.job, std::exchange(name, {}));
}

/// The program goes on at once, and may write there or map something else. So this acts only where
/// the table is sure to describe what the program gave up.
void drop_remote_pages(Process& process, PageRange range, std::int64_t& steps) {
  steps -= kStepsOfRegion;
  EventFence& fence = process.fence;
  if (process.state<RingState>().outdated > 0 || fence.is_behind() || fence.has_parked() ||
      !fence.may_fetch() || !fence.check_quiet().ok()) {
    return;
  }
  process.pages.for_each(range.within(kUserSpace), [&](PageRange part, std::span<PageEntry>) {
    steps -= kStepsOfRegion;
    if (AwayPages* away = AwayPages::of(process)) away->remove(part);
    process.release_slots(part, &PageEntry::absent);
  });
}

void trace_row(const Process& process, const shim::Hint& hint) {
  const auto [page, part] = std::bit_cast<shim::RowSample>(hint.range);
  if (!kUserSpace.contains(page)) return;
  process.trace({}, hint.kind == Kind::row_used ? Traced::row_used : Traced::row_expected,
                PageRange::of(page, Pages{1}), std::bit_cast<std::uint64_t>(part));
}

bool apply(Process& process, const shim::Hint& hint, std::int64_t& steps) {
  switch (hint.kind) {
    case Kind::fetch:
      WorkQueue::add(process, Action::fetch, hint.range);
      return true;
    case Kind::evict:
      WorkQueue::add(process, Action::evict, hint.range);
      return true;
    case Kind::discard:
      drop_remote_pages(process, hint.range, steps);
      [[fallthrough]];
    case Kind::cold:
      WorkQueue::add(process, Action::mark_cold, hint.range);
      return true;
    case Kind::keep_local:
    case Kind::stop_keeping:
    case Kind::normal:
    case Kind::sequential:
    case Kind::random:
      return retag(process, hint, steps);
    case Kind::name_part:
    case Kind::phase:
      take_letters(process, hint);
      return true;
    case Kind::row_used:
    case Kind::row_expected:
      trace_row(process, hint);
      return true;
    default:
      return true;
  }
}

void take(Process& process, std::int64_t steps) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  channel->hints.listen();
  for (; steps > 0; --steps) {
    const std::optional<shim::Hint> hint = channel->hints.front();
    order_stores();
    if (!hint || !apply(process, *hint, steps)) return;
    // Only now, so that the next daemon repeats a hint that this one did not finish.
    order_stores();
    channel->hints.pop();
    auto& state = process.state<RingState>();
    state.applied_up_to = {};
    if (state.outdated > 0) --state.outdated;
  }
}

/// A table of short lines fills its own section, and gains nothing from what the rest frees.
bool is_worth_freeing(const Job& job) {
  return std::ranges::any_of(job.sections, [&](const Section& section) {
    const bool is_table = section.config.short_lines && &section.share != &job.sections[0].share;
    return !is_table && section.share.nearly_full();
  });
}

struct Holding {
  Pages budget;
  Pages local;
  Pages kept_local;
  Pages keep_limit;
  Pages line_caches;
};

void publish(shim::Figures& figures, const Job& job, const Holding& holding,
             const SectionCounters& counters) {
  const auto set = [](std::atomic<std::uint64_t>& figure, std::uint64_t value) {
    figure.store(value, std::memory_order_relaxed);
  };
  set(figures.budget_bytes, to_bytes(std::min(holding.budget, job.budget())).count);
  set(figures.local_bytes, to_bytes(holding.local).count);
  set(figures.kept_local_bytes, to_bytes(holding.kept_local).count);
  set(figures.keep_limit_bytes, to_bytes(std::min(holding.keep_limit, job.budget())).count);
  set(figures.faults, counters.faults);
  set(figures.remote_faults, counters.remote_faults);
  set(figures.fetched_bytes, counters.fetched_bytes().count);
  set(figures.prefetched_bytes, to_bytes(counters.prefetched).count);
  set(figures.written_bytes, counters.written_bytes().count);
  set(figures.evicted_bytes, to_bytes(counters.evicted).count);
  set(figures.stall_nanoseconds, std::chrono::nanoseconds(counters.stall).count());
  set(figures.line_cache_bytes, to_bytes(holding.line_caches).count);
  set(figures.line_fetched_bytes, counters.line_fetched.count);
  // Last, so that a program that sees its mark counted also sees the figures from before it.
  figures.phases.store(PhaseRunner::marks(job), std::memory_order_release);
}

}  // namespace

bool has_hints(const Process& process) {
  const shim::Channel* channel = process.channel();
  return channel != nullptr && channel->hints.front();
}

void take_hints(Process& process) { take(process, kStepsInPoll); }

void take_hints_before_event(Process& process) {
  take(process, kStepsBeforeEvent);
  outdate_discards(process);
  // What is queued for a kept mapping that moves would look for it in its old place.
  if (std::ranges::count(process.mirror.journal(), UserfaultMessage::Kind::remap,
                         &UserfaultMessage::kind) > 0) {
    WorkQueue::review_keeps(process);
  }
}

void outdate_discards(Process& process) {
  if (const shim::Channel* channel = process.channel()) {
    process.state<RingState>().outdated = channel->hints.size();
  }
}

void publish_figures(const Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  const Job& job = process.job;
  channel->paging.store(is_worth_freeing(job) ? 1 : 0, std::memory_order_relaxed);
  Pages kept_local;
  for (std::size_t index = 0; index < job.sections.size(); ++index) {
    const Section& section = job.sections[index];
    publish(channel->section_figures.at(index), job,
            {section.share.whole(), section.local(), section.kept_local(),
             job.keep_limit(section.share), section.line_caches},
            section.counters);
    kept_local += section.kept_local();
  }
  publish(channel->job_figures, job,
          {job.budget(), job.resident(), kept_local, job.keep_limit(), job.line_caches()},
          job.counters());
}

}  // namespace far
