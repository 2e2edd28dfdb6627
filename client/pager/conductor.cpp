#include "client/pager/conductor.h"

#include "client/pager/hint_runner.h"

namespace far {
namespace {

/// A section that stays local while idle would not fault when its phase comes, so this much of each
/// of its first mappings is kept away.
constexpr Pages kTripwire = PhaseTracker::kCue * 8;
constexpr std::size_t kMostTripwires = 16;
/// Every miss searches them, and a stream needs room for its own.
constexpr std::size_t kMostWishes = 512;
/// The worker's other jobs wait while a section's tables are read.
constexpr Pages kMostSearched = to_pages(gib(16));

bool uses(const PhaseConfig* phase, std::size_t section) {
  return phase == nullptr || (phase->used & only_section(section)) != 0;
}

bool has_new_match(const Job& job) {
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const PhasePlan::Seen& seen = job.plan->seen[number];
    if (seen.mappings == 0 && seen.faults == 0 && job.sections[number].has_matched()) return true;
  }
  return false;
}

/// Keeps the job within its budget: a section grows only as fast as the others shrink.
void withhold_room(Job& job) {
  Pages owed;
  std::vector<Share*> lenders;
  for (Share& share : job.shares) {
    share.withheld = {};
    // What is on its way in can be chosen only once it has come.
    owed += std::min(share.used.beyond(share.limit), share.leaving + share.incoming);
    lenders.push_back(&share);
  }
  job.plan->is_moving = owed > Pages{};
  std::ranges::sort(lenders, std::greater{}, &Share::room);
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const Section& section = job.sections[number];
    if (section.config.size && !uses(job.plan->tracker.current(), number)) {
      lenders.insert(lenders.begin(), section.share);
    }
  }
  for (Share* share : lenders) {
    const Pages part = std::min(owed, share->room());
    share->withheld += part;
    owed -= part;
  }
}

}  // namespace

void note_unmapping(const Process& process, PageRange range) {
  if (!process.job.plan) return;
  for (const Region& region : process.regions.within(range)) {
    ++process.job.sections[region.traits.section].unmappings;
  }
}

bool Conductor::sees_new_phase(Job& job) const {
  PhasePlan& plan = *job.plan;
  bool changed = false;
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const Section& section = job.sections[number];
    const SectionCounters& counters = section.counters;
    const PhasePlan::Seen seen{.faults = counters.faults,
                               .mappings = section.mappings,
                               .unmappings = section.unmappings,
                               .misses = counters.remote_faults,
                               .moved = counters.fetched + counters.evicted,
                               .stall = counters.stall};
    const PhasePlan::Seen before = std::exchange(plan.seen[number], seen);
    plan.tracker.note(
        {seen.misses - before.misses, seen.moved - before.moved, seen.stall - before.stall},
        context_.now);
    if (section.unmappings != before.unmappings)
      changed |= plan.tracker.on_free(number, context_.now);
    if (section.mappings != before.mappings) changed |= plan.tracker.on_alloc(number, context_.now);
    if (const std::uint64_t faults = seen.faults - before.faults; faults > 0) {
      changed |= plan.tracker.on_faults(number, section.config.line * faults, context_.now);
    }
  }
  if (std::exchange(plan.marks_seen, job.phase_marks) != job.phase_marks) {
    changed |= plan.tracker.on_mark(job.marked_phase);
  }
  return changed;
}

bool Conductor::advance(Job& job, std::vector<Process*>& chosen) {
  PhasePlan& plan = *job.plan;
  if (job.record.recalled) return false;
  const bool matched = has_new_match(job);
  const bool changed = sees_new_phase(job);
  if (changed || matched) {
    job.follow_plan();
    context_.residency.choose_victims(job, context_.now, chosen);
    plan.is_moving = true;
  }
  if (plan.is_moving) withhold_room(job);

  const PhaseConfig* phase = plan.tracker.current();
  if (!changed || phase == nullptr) return false;
  for (std::size_t section = 0; section < job.sections.size(); ++section) {
    const bool is_kept = !uses(phase, section) && phase->sizes[section] > kSmallestShare &&
                         plan.tracker.is_planned(section);
    if (is_kept) lay_tripwires(job, section);
  }
  for (const std::size_t section : phase->fetch) fetch(job, section, uses(phase, section));
  return true;
}

std::vector<Conductor::Piece> Conductor::heap_of(const Job& job, std::size_t section) const {
  std::vector<Piece> heap;
  for (const auto& process : roster_.processes()) {
    if (!process || &process->job != &job || !process->evicts()) continue;
    for (const Region& region : process->regions.within(kUserSpace)) {
      if (region.traits.section == section) heap.push_back({process.get(), region.range});
    }
  }
  return heap;
}

void Conductor::lay_tripwires(const Job& job, std::size_t section) {
  std::vector<Piece> heap = heap_of(job, section);
  heap.resize(std::min(heap.size(), kMostTripwires));
  for (const Piece& part : heap) {
    send_away_now(context_, *part.process,
                  part.range.within(PageRange::of(part.range.first, kTripwire)));
  }
}

void Conductor::fetch(const Job& job, std::size_t section, bool is_in_use) {
  const Section& home = job.sections[section];
  const Share& share = *home.share;
  // Filling the part that is kept free would start to evict what has just come.
  Pages room =
      share.limit.beyond(share.used - share.leaving + std::min(share.limit / 32, kChunkPages));
  Pages searched;
  for (const Piece& part : heap_of(job, section)) {
    Process& process = *part.process;
    const Pages skipped = is_in_use ? Pages{} : std::max(kTripwire, home.config.line);
    const PageRange range{part.range.first + skipped, part.range.end};
    process.pages.for_each(range, [&](PageRange chunk, std::span<PageEntry> entries) {
      searched += kChunkPages;
      if (chunk.size() > room || searched > kMostSearched) return;
      const auto away = std::ranges::count_if(entries, [](const PageEntry& entry) {
        return entry.absent() && entry.slot != Slot::none;
      });
      if (away == 0) return;
      room -= Pages{static_cast<std::uint64_t>(away)};
      if (is_in_use && process.wishes.size() < kMostWishes) {
        // A miss inside a wish brings all of it, so the chunk stays whole.
        process.wishes.push_back({.range = chunk, .section = static_cast<std::uint8_t>(section)});
        context_.activate(process);
      } else {
        fetch_ahead(context_, process, chunk);
      }
    });
  }
}

}  // namespace far
