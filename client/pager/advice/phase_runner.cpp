#include "client/pager/advice/phase_runner.h"

#include "base/log.h"
#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

/// A section that stays local while idle would not fault when its phase comes, so this much of each
/// of its first mappings is kept away.
constexpr Pages kTripwire = PhaseTracker::kCue * 8;
constexpr std::size_t kMostTripwires = 16;
/// A stream needs room in the queue for its own.
constexpr std::size_t kMostPrefetches = 512;
/// The worker's other jobs wait while a section's tables are read.
constexpr Pages kMostSearched = to_pages(gib(16));

/// A section's counts.
struct Counts {
  std::uint64_t faults = 0;
  std::uint64_t mappings = 0;
  std::uint64_t unmappings = 0;
  std::uint64_t misses = 0;
  Pages moved;
  Duration stall{};
};

struct PlanState {
  std::optional<PhaseTracker> tracker;
  /// As of the last look.
  std::vector<Counts> seen;
  std::optional<std::string> new_mark;
  std::uint64_t marks = 0;
  /// Sections that shrank still hold room that others were given.
  bool is_moving = false;
};

PlanState& plan_of(const Job& job) {
  auto& plan = job.state<PlanState>();
  if (!plan.tracker) plan.tracker.emplace(job.phases());
  plan.seen.resize(job.sections.size());
  return plan;
}

bool is_used(const Job& job, std::size_t section) {
  const PhaseConfig* phase = plan_of(job).tracker->current();
  return phase == nullptr || (phase->used & only_section(section)) != 0;
}

bool has_new_match(const Job& job) {
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const Counts& seen = plan_of(job).seen[number];
    if (seen.mappings == 0 && seen.faults == 0 && job.sections[number].has_matched()) return true;
  }
  return false;
}

/// Keeps the job within its budget: a section grows only as fast as the others shrink. Returns
/// whether any still has to.
bool withhold_room(Job& job) {
  Pages owed;
  std::vector<Share*> lenders;
  for (Share& share : job.shares) {
    share.withhold({});
    // What is on its way in can be chosen only once it has come.
    owed += std::min(share.used().beyond(share.limit()), share.leaving() + share.incoming());
    lenders.push_back(&share);
  }
  if (owed == Pages{}) return false;
  std::ranges::sort(lenders, std::greater{}, &Share::room);
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const Section& section = job.sections[number];
    if (section.config.size && !is_used(job, number))
      lenders.insert(lenders.begin(), &section.share);
  }
  for (Share* share : lenders) {
    const Pages part = std::min(owed, share->room());
    share->withhold(share->withheld() + part);
    owed -= part;
  }
  return true;
}

}  // namespace

void PhaseRunner::mark(Job& job, std::string name) {
  log::debug(R"(job "{}" marks the phase "{}")", job.name, name);
  plan_of(job).new_mark = std::move(name);
  ++plan_of(job).marks;
}

std::uint64_t PhaseRunner::marks(const Job& job) { return job.state<PlanState>().marks; }

const PhaseTracker& PhaseRunner::tracker_of(const Job& job) { return *plan_of(job).tracker; }

bool PhaseRunner::sees_new_phase(Job& job) const {
  PlanState& plan = plan_of(job);
  PhaseTracker& tracker = *plan.tracker;
  bool changed = false;
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const Section& section = job.sections[number];
    const SectionCounters& counters = section.counters;
    const Counts seen{.faults = counters.faults,
                      .mappings = section.mappings,
                      .unmappings = section.unmappings,
                      .misses = counters.remote_faults,
                      .moved = counters.fetched + counters.evicted,
                      .stall = counters.stall};
    const Counts before = std::exchange(plan.seen[number], seen);
    tracker.note(
        {seen.misses - before.misses, seen.moved - before.moved, seen.stall - before.stall}, now_);
    if (seen.unmappings != before.unmappings) changed |= tracker.on_free(number, now_);
    if (seen.mappings != before.mappings) changed |= tracker.on_alloc(number, now_);
    if (const std::uint64_t faults = seen.faults - before.faults; faults > 0) {
      changed |= tracker.on_faults(number, section.config.line * faults, now_);
    }
  }
  if (const auto mark = std::exchange(plan.new_mark, {})) changed |= tracker.on_mark(*mark);
  return changed;
}

template <typename Visit>
void PhaseRunner::for_each_region(const Job& job, std::size_t section, Visit visit) const {
  for (Process* process : processes_.of(job)) {
    if (!process->fence.may_evict()) continue;
    for (const Region& region : process->regions.within(kUserSpace)) {
      if (region.traits.section == section) visit(*process, region.range);
    }
  }
}

Instant PhaseRunner::advance(Job& job) {
  if (!job.has_plan() || job.record.recalled) return kNever;
  PlanState& plan = plan_of(job);
  const bool matched = has_new_match(job);
  const bool changed = sees_new_phase(job);
  const std::optional<std::size_t> current = plan.tracker->current_index();
  if (changed || matched) {
    job.enter_phase(current);
    residency_.choose_victims(job, Residency::Batches::large);
  }
  if (plan.is_moving || changed || matched) plan.is_moving = withhold_room(job);
  if (!changed || !current) return kNever;

  const PhaseConfig& phase = job.phases()[*current];
  for (std::size_t section = 0; section < job.sections.size(); ++section) {
    const bool idles_locally = !is_used(job, section) && phase.sizes[section] > kSmallestShare &&
                               plan.tracker->is_planned(section);
    if (!idles_locally) continue;
    for_each_region(job, section,
                    [laid = std::size_t{0}](Process& process, PageRange range) mutable {
                      if (laid++ >= kMostTripwires) return;
                      WorkQueue::add(process, WorkQueue::Action::evict,
                                     range.within(PageRange::of(range.first, kTripwire)));
                    });
  }
  for (const std::size_t section : phase.fetch) fetch(job, section, is_used(job, section));
  return now_;
}

void PhaseRunner::fetch(const Job& job, std::size_t section, bool is_in_use) const {
  const Section& home = job.sections[section];
  const Share& share = home.share;
  // Filling the part that is kept free would start to evict what has just come.
  Pages room = share.limit().beyond(share.used() - share.leaving() +
                                    std::min(share.limit() / 32, kChunkPages));
  Pages searched;
  for_each_region(job, section, [&](Process& process, PageRange range) {
    if (!is_in_use) range.first = range.first + std::max(kTripwire, home.config.line);
    process.pages.for_each(range, [&](PageRange chunk, std::span<PageEntry> entries) {
      searched += kChunkPages;
      if (chunk.size() > room || searched > kMostSearched) return;
      const auto away = std::ranges::count_if(entries, &PageEntry::remote);
      if (away == 0) return;
      room -= Pages{static_cast<std::uint64_t>(away)};
      if (is_in_use && WorkQueue::size(process, WorkQueue::Action::prefetch) < kMostPrefetches) {
        WorkQueue::prefetch(process, chunk, static_cast<std::uint8_t>(section));
      } else {
        WorkQueue::add(process, WorkQueue::Action::fetch, chunk);
      }
    });
  });
}

}  // namespace far
