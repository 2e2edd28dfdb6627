#include "client/pager/layout.h"

#include "client/pager/conductor.h"
#include "client/pager/limits.h"
#include "client/pager/tracing.h"

namespace far {
namespace {

using RequestKind = shim::Request::Kind;

/// Four times the kernel's default limit on mappings. Further ones stay local.
constexpr std::size_t kMostRegionsEach = 262144;
/// A child that goes straight to exec is not worth evicting.
constexpr Duration kChildGrace = std::chrono::milliseconds(50);

PageRange displaced(PageRange range) {
  return {range.first + kDisplacement, range.end + kDisplacement};
}

/// Calls `visit(source, offset)` for each part of `range`, naming the displaced mapping where there
/// is one.
template <typename Visit>
void for_each_occupant(const Process& process, PageRange range, Visit visit) {
  PageNumber next = range.first;
  if (process.has_displaced) {
    for (const Region& region : process.regions.within(displaced(range))) {
      const PageNumber first = region.range.first - kDisplacement;
      if (next < first) visit(PageRange{next, first}, next - range.first);
      visit(region.range, first - range.first);
      next = first + region.range.size();
    }
  }
  if (next < range.end) visit(PageRange{next, range.end}, next - range.first);
}

/// What a mapping gains holds zeros, whatever became of the rest.
RegionTraits traits_of_growth(const Region& grown) {
  RegionTraits traits = grown.traits;
  traits.undecidable = false;
  return traits;
}

/// Whether the shim has vouched that this discard leaves no survivors.
bool is_shims_own_discard(const Process& process, PageRange range) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return false;
  std::uint64_t first = channel->discard_first.load();
  return first <= range.first.index && range.end.index <= channel->discard_end.load() &&
         channel->discard_first.compare_exchange_strong(first, range.end.index);
}

}  // namespace

Status track_growth(Process& process, PageNumber page) {
  const PageRange alone = PageRange::of(page, Pages{1});
  const auto check = [&](PageRange range) {
    const Status status = process.space->check_registered(range);
    process.interrupted = process.interrupted || status.code == EAGAIN;
    return status;
  };
  if (const Region* below = process.regions.find_below(page)) {
    const PageNumber chunk_end = page.rounded_down(kChunkPages) + kChunkPages;
    for (const PageNumber end : {chunk_end, alone.end}) {
      const PageRange grown{below->range.end, end};
      const Status status = check({grown.first - Pages{1}, end});
      if (status.ok()) process.regions.assign(grown, traits_of_growth(*below));
      if (status.code != ENOENT) return status;
    }
  }
  const Status status = check(alone);
  if (status.ok()) process.regions.assign(alone, {});
  return status;
}

void Layout::on_remove(Process& process, PageRange range) {
  const bool was_unknown = process.unknowns.remove(range);
  if (!is_shims_own_discard(process, range)) {
    if (was_unknown) process.unknowns.doubtful.add(range);
    process.pages.for_each(
        range, [&](PageRange part, std::span<PageEntry>) { process.unknowns.doubtful.add(part); });
  }
  discard(process, range);
  trace(context_, process, Traced::discarded, range);
}

void Layout::on_unmap(Process& process, PageRange range) {
  if (process.has_displaced) {
    for_each_occupant(process, range, [&](PageRange part, Pages) { discard(process, part); });
  }
  for_each_occupant(process, range, [&](PageRange part, Pages) {
    // Until the event has left the journal: a replay would take the new mapping for the old.
    if (kDisplacedSpace.overlaps(part)) process.mirror.edit()->torn = true;
    note_unmapping(process, part);
    erase(process, part);
    trace(context_, process, Traced::unmapped, part);
  });
}

void Layout::on_remap(Process& process, PageRange source, PageNumber target) {
  if (!process.record.remap_prepared) {
    displace(process, PageRange::of(target, source.size()));
    process.mirror.edit()->remap_prepared = true;
  }
  // The source keeps its regions: an unmap follows, unless MREMAP_DONTUNMAP keeps it for good.
  for_each_occupant(process, source,
                    [&](PageRange part, Pages offset) { move(process, part, target + offset); });
  trace(context_, process, Traced::moved, source, target.index);
}

bool Layout::on_request(Process& process, const shim::Request& request) {
  if (request.kind > RequestKind::extend) return true;
  // The caller's next call must not be taken for one that raced.
  if (!process.record.changes.empty()) return false;
  const PageRange range = request.range.within(kUserSpace);
  // An old mapping's event is late. Were the call to return now, an unmap or a discard of the new
  // mapping could overtake that event, and hit the old one's pages.
  const bool overruns = !range.empty() && process.regions.first_within(range);
  // A late unmap may also span the gap that this fills, and only a fault brings a region back.
  const bool never_faults = request.kind == RequestKind::track_populated;
  if ((overruns || never_faults || process.has_displaced) &&
      process.space->check_quiet().code == EAGAIN) {
    process.interrupted = true;
    return false;
  }
  if (!range.empty()) track(process, {request.kind, request.section, range});
  return true;
}

void Layout::track(Process& process, const shim::Request& request) {
  const PageRange range = request.range;
  RegionTraits traits;
  if (request.kind == RequestKind::extend) {
    const Region* grown = process.regions.find(range.first - Pages{1});
    if (grown == nullptr) return;
    traits = traits_of_growth(*grown);
  } else if (request.section < process.job.sections.size()) {
    traits.section = static_cast<std::uint8_t>(request.section);
  }
  // Pages of a grown part may have been faulted in already, for example by mlock.
  if (request.kind != RequestKind::extend) {
    displace(process, range);
    if (meets_limit(process.job, Resource::regions) || meets_table_limit(process.job)) return;
    if (process.regions.size() >= kMostRegionsEach || !process.space->watch(range).ok()) return;
  }
  process.regions.assign(range, traits);
  const bool is_new = request.kind != RequestKind::extend;
  if (is_new) ++process.job.sections[traits.section].mappings;
  trace(context_, process, is_new ? Traced::mapped : Traced::extended, range, request.section);
  if (request.kind == RequestKind::track_populated) process.unknowns.unsurveyed.add(range);
}

void Layout::copy_to_child(const Process& parent, Process& child) {
  trace(context_, parent, Traced::forked, {}, child.id);
  child.mirror.edit()->unchecked = true;
  child.mirror.edit()->undecidable = parent.record.undecidable;
  child.mirror.edit()->tables_lost = parent.record.tables_lost;
  child.mirror.edit()->has_undecidable_regions = parent.record.has_undecidable_regions;
  for (Region region : parent.regions.within(kUserSpace)) {
    region.traits.pinned = false;
    child.regions.assign(region.range, region.traits);
    parent.pages.for_each(region.range, [&](PageRange part, std::span<PageEntry> entries) {
      child.unknowns.unsurveyed.add(part);
      child.pages.entries(part);
      for (std::size_t index = 0; index < entries.size(); ++index) {
        if (entries[index].slot == Slot::none) continue;
        child.pages.set_slot(part.first + Pages{index}, entries[index].slot);
        context_.store.retain(entries[index].slot);
        child.remote += Pages{1};
        child.slots += Pages{1};
      }
    });
  }
  for (const RangeSet* unknown :
       {&parent.unknowns.doubtful, &parent.unknowns.settling, &parent.unknowns.unsurveyed}) {
    child.unknowns.unsurveyed.add(*unknown);
  }
  child.unknowns.next_survey = context_.now + kChildGrace;
}

void Layout::give_up_on(Process& process, PageRange range) {
  process.mirror.edit()->has_undecidable_regions = true;
  process.regions.assign(range, {.undecidable = true});
  discard(process, range);
}

void Layout::give_up_on(Process& process) {
  process.mirror.edit()->undecidable = true;
  discard(process, kUserSpace);
}

void Layout::drop_displaced(Process& process) {
  erase(process, kDisplacedSpace);
  process.has_displaced = false;
}

void Layout::drop_all(Process& process) {
  erase(process, {PageNumber{}, kDisplacedSpace.end});
  trace(context_, process, Traced::unmapped, kUserSpace);
}

void Layout::discard(Process& process, PageRange range) {
  installer_.cancel(process, range);
  context_.release_slots(process, range);
  process.pages.for_each(range, [&](PageRange, std::span<PageEntry> entries) {
    for (PageEntry& entry : entries) {
      if (entry.local()) context_.residency.remove(process, entry);
      entry.set_absent(Ghost::none);
    }
  });
  process.pages.trim(range);
}

void Layout::erase(Process& process, PageRange range) {
  discard(process, range);
  process.regions.erase(range);
  process.unknowns.remove(range);
}

void Layout::move(Process& process, PageRange source, PageNumber target) {
  const auto moved = [&](PageRange part) {
    return PageRange::of(target + (part.first - source.first), part.size());
  };
  installer_.cancel(process, source);
  for (const Region& region : process.regions.within(source)) {
    process.regions.assign(moved(region.range), region.traits);
  }

  RangeSet local;
  process.pages.for_each(source, [&](PageRange part, std::span<PageEntry> entries) {
    for_each_run(part, entries, std::mem_fn(&PageEntry::local),
                 [&](PageRange run) { local.add(moved(run)); });
    PageNumber page = part.first;
    for (PageEntry& entry : entries) {
      if (entry.local()) context_.residency.remove(process, entry);
      if (entry.slot != Slot::none) {
        const PageNumber place = target + (page - source.first);
        context_.release_slot(process, place);
        process.pages.set_slot(place, entry.slot);
        process.pages.set_slot(page, Slot::none);
      }
      entry.set_absent(Ghost::none);
      ++page;
    }
  });
  process.pages.trim(source);

  const bool was_unknown = process.unknowns.remove(source);
  if (kDisplacedSpace.contains(target)) return;
  if (was_unknown || kDisplacedSpace.overlaps(source)) process.unknowns.doubtful.add(moved(source));
  while (!local.empty()) {
    const PageRange run = first_chunk_of(local.front());
    local.remove(run);
    context_.residency.adopt(process, run, context_.now);
  }
}

void Layout::displace(Process& process, PageRange range) {
  installer_.cancel(process, range);
  for (const Region& region : process.regions.within(range)) {
    process.has_displaced = true;
    discard(process, displaced(region.range));
    const bool was_torn = process.record.torn;
    process.mirror.edit()->torn = true;
    move(process, region.range, displaced(region.range).first);
    process.regions.erase(region.range);
    process.mirror.edit()->torn = was_torn;
  }
}

}  // namespace far
