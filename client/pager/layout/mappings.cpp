#include "client/pager/layout/mappings.h"

namespace far {
namespace {

using RequestKind = shim::Request::Kind;

/// Four times the kernel's default limit on mappings. Further ones stay local.
constexpr std::size_t kMostRegionsEach = 262144;

/// Calls `visit(source, offset)` for each part of `range`, naming the parked mapping where there
/// is one.
template <typename Visit>
void for_each_occupant(const Process& process, PageRange range, Visit visit) {
  PageNumber next = range.first;
  if (process.fence.has_parked()) {
    for (const Region& region : process.regions.within(parked(range))) {
      const PageNumber first = region.range.first - kParkingOffset;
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

bool has_room_for_region(Process& process) {
  Quota& quota = process.job.quota;
  return !quota.meets_limit(Resource::regions) && !quota.meets_table_limit() &&
         process.regions.size() < kMostRegionsEach;
}

PageRange first_stored_in(Process& process, PageRange range) {
  PageRange stored;
  while (const auto chunk = process.pages.first_chunk_from(range.first.rounded_down(kChunkPages))) {
    const PageRange part = range.within(PageRange::of(*chunk, kChunkPages));
    if (part.empty()) break;
    process.pages.for_each_slot(part, [&](PageNumber page, const PageEntry&) {
      if (stored.empty() || stored.end == page) stored = hull_of(stored, only(page));
    });
    range.first = part.end;
    if (!stored.empty() || range.empty()) break;
  }
  return stored;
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

Status Mappings::track_growth(Process& process, PageNumber page) {
  const PageRange alone = only(page);
  if (const Region* below = process.regions.find_below(page)) {
    const PageNumber chunk_end = page.rounded_down(kChunkPages) + kChunkPages;
    // The kernel may have merged it with the next region, whose pages can be in doubt.
    const std::optional<Region> above = process.regions.first_within({page, chunk_end});
    for (const PageNumber end : {above ? above->range.first : chunk_end, alone.end}) {
      const PageRange grown{below->range.end, end};
      const Status status = process.fence.check_registered({grown.first - Pages{1}, end});
      RegionTraits traits = traits_of_growth(*below);
      // It may be a mapping of the program's that the kernel has merged with its neighbour.
      traits.is_allocators = false;
      if (status.ok()) process.regions.assign(grown, traits);
      if (status.code != ENOENT) return status;
    }
  }
  const Status status = process.fence.check_registered(alone);
  if (status.ok()) process.regions.assign(alone, {});
  return status;
}

void Mappings::on_remove(Process& process, PageRange range) {
  const bool was_unknown = process.survey.remove(range);
  if (!is_shims_own_discard(process, range)) {
    if (was_unknown) process.survey.doubt(range);
    process.pages.view(
        range, [&](PageRange part, std::span<const PageEntry>) { process.survey.doubt(part); });
  }
  discard(process, range);
  process.trace(now_, Traced::discarded, range);
}

void Mappings::on_unmap(Process& process, PageRange range) {
  if (process.fence.has_parked()) {
    for_each_occupant(process, range, [&](PageRange part, Pages) { discard(process, part); });
  }
  for_each_occupant(process, range, [&](PageRange part, Pages) {
    // Until the event has left the journal: a replay would take the new mapping for the old.
    if (kParkedSpace.overlaps(part)) process.mirror.edit()->torn = true;
    for (const Region& region :
         process.regions.within(process.job.has_plan() ? part : PageRange{})) {
      ++process.job.sections[region.traits.section].unmappings;
    }
    erase(process, part);
    process.trace(now_, Traced::unmapped, part);
  });
}

void Mappings::on_remap(Process& process, PageRange source, PageNumber target) {
  if (!process.record.remap_prepared) {
    park(process, PageRange::of(target, source.size()));
    process.mirror.edit()->remap_prepared = true;
  }
  // The source keeps its regions: an unmap follows, unless MREMAP_DONTUNMAP keeps it for good.
  for_each_occupant(process, source,
                    [&](PageRange part, Pages offset) { move(process, part, target + offset); });
  process.trace(now_, Traced::moved, source, target.index);
}

bool Mappings::on_request(Process& process, const shim::Request& request) {
  if (request.kind > RequestKind::map_region) return true;
  // The caller's next call must not be taken for one that raced.
  if (!process.record.changes.empty()) return false;
  const PageRange range = request.range.within(kUserSpace);
  if (request.kind == RequestKind::release) return release(process, range);
  if (request.kind == RequestKind::map_region) return map_region(process, request, range);
  if (request.kind > RequestKind::extend) {
    if (request.kind == RequestKind::find_stored) {
      process.channel()->stored = first_stored_in(process, range);
      return true;
    }
    // After a restart, one that has yet to come back would undo it.
    const bool is_there = process.space->connected();
    if (is_there) process.space->dismiss_evictor();
    return is_there;
  }
  // An old mapping's event is late. Were the call to return now, an unmap or a discard of the new
  // mapping could overtake that event, and hit the old one's pages.
  const bool overruns = !range.empty() && process.regions.first_within(range);
  // A late unmap may also span the gap that this fills, and only a fault brings a region back.
  const bool never_faults = request.kind == RequestKind::track_populated;
  if ((overruns || never_faults || process.fence.has_parked()) &&
      process.fence.check_quiet().code == EAGAIN) {
    return false;
  }
  if (!range.empty()) track(process, {request.kind, request.section, range, request.owner});
  return true;
}

void Mappings::track(Process& process, const shim::Request& request) {
  const PageRange range = request.range;
  RegionTraits traits{.is_allocators = request.owner == shim::Owner::allocator};
  if (request.kind == RequestKind::extend) {
    const Region* grown = process.regions.find(range.first - Pages{1});
    if (grown == nullptr) return;
    traits = traits_of_growth(*grown);
  } else if (request.section < process.job.sections.size()) {
    traits.section = static_cast<std::uint8_t>(request.section);
  }
  // Pages of a grown part may have been faulted in already, for example by mlock.
  if (request.kind == RequestKind::extend) {
    process.regions.assign(range, traits);
    return process.trace(now_, Traced::extended, range, request.section);
  }
  park(process, range);
  if (!has_room_for_region(process) || !process.space->watch(range).ok()) return;
  add_region(process, range, traits, request.section);
  if (request.kind == RequestKind::track_populated) process.survey.add(range);
}

bool Mappings::map_region(Process& process, const shim::Request& request, PageRange range) {
  // A late event about an old mapping here would discard the slots, which would leave zeros.
  if (process.fence.has_parked() || !process.fence.check_quiet().ok()) return false;
  if (range.empty()) return true;
  erase(process, range);
  track(process, {RequestKind::track, request.section, range});
  const bool is_tracked = process.regions.find(range.first) != nullptr;
  process.channel()->is_mapped = is_tracked && process.take_offer(request.ticket, range) ? 1 : 0;
  return true;
}

void Mappings::add_region(Process& process, PageRange range, RegionTraits traits,
                          std::uint32_t object) {
  process.regions.assign(range, traits);
  ++process.job.sections[traits.section].mappings;
  process.trace(now_, Traced::mapped, range, object);
}

bool Mappings::on_found(Process& process, PageRange range) {
  if (!process.fence.may_serve() || process.fence.has_parked() ||
      !process.fence.check_quiet().ok()) {
    return false;
  }
  // An earlier try may have got part of the way, and a fault may have made a region since.
  range = range.within(kUserSpace);
  for (PageRange rest = range; !rest.empty();) {
    const std::optional<Region> known = process.regions.first_within(rest);
    const PageRange gap{rest.first, known ? known->range.first : rest.end};
    if (!gap.empty() && !adopt(process, gap)) return false;
    rest.first = known ? known->range.end : rest.end;
  }
  if (process.regions.first_within(range)) process.survey.add(range);
  return true;
}

// Nothing held the program meanwhile, and registering skips gaps. A region over one would take the
// pages of a later mapping, which would then read as zeros.
bool Mappings::adopt(Process& process, PageRange range) {
  constexpr std::size_t kMostProbes = 64;
  if (!has_room_for_region(process) || !process.space->watch(range).ok()) return true;
  std::vector<PageRange> parts{range};
  for (std::size_t next = 0; next < std::min(parts.size(), kMostProbes); ++next) {
    const PageRange part = parts[next];
    const Status status = process.fence.check_registered(part);
    if (EventFence::is_refusal(status)) return false;
    if (status.ok()) {
      add_region(process, part, {}, 0);
    } else if (status.code != ENOENT) {
      // Shared memory has taken its place.
      static_cast<void>(process.space->unwatch(part));
    } else if (const PageNumber middle = part.first + part.size() / 2; middle > part.first) {
      parts.insert(parts.end(), {{part.first, middle}, {middle, part.end}});
    }
  }
  return true;
}

bool Mappings::release(Process& process, PageRange range) {
  if (process.fence.has_parked() || !process.fence.check_quiet().ok()) return false;
  for (const Region& region : process.regions.within(range)) {
    if (process.is_undecidable(region.range) || !process.space->unwatch(region.range).ok())
      continue;
    erase(process, region.range);
    process.trace(now_, Traced::unmapped, region.range);
  }
  return true;
}

void Mappings::give_up_on(Process& process, PageRange range) {
  process.mirror.edit()->has_undecidable_regions = true;
  process.regions.assign(range, {.undecidable = true});
  discard(process, range);
}

void Mappings::give_up_on(Process& process) {
  process.mirror.edit()->undecidable = true;
  discard(process, kUserSpace);
}

void Mappings::drop_parked(Process& process) {
  erase(process, kParkedSpace);
  process.fence.set_parked(false);
}

void Mappings::drop_all(Process& process) {
  process.withdraw_offers();
  erase(process, {PageNumber{}, kParkedSpace.end});
  process.trace(now_, Traced::unmapped, kUserSpace);
}

void Mappings::discard(Process& process, PageRange range) {
  process.pages.drop_shared(range);
  listener_.on_vacated(process, range);
  process.release_slots(range);
  process.pages.trim(range);
}

void Mappings::erase(Process& process, PageRange range) {
  discard(process, range);
  process.regions.erase(range);
  process.survey.remove(range);
}

void Mappings::move(Process& process, PageRange source, PageNumber target) {
  const auto moved = [&](PageRange part) {
    return PageRange::of(target + (part.first - source.first), part.size());
  };
  RangeSet local;
  process.pages.for_each(source, [&](PageRange part, std::span<PageEntry> entries) {
    for_each_run(part, entries, std::mem_fn(&PageEntry::local),
                 [&](PageRange run) { local.add(moved(run)); });
  });
  listener_.on_vacated(process, source);
  for (const Region& region : process.regions.within(source)) {
    process.regions.assign(moved(region.range), region.traits);
  }
  process.pages.for_each_slot(source, [&](PageNumber page, const PageEntry& entry) {
    const PageNumber arrival = moved(only(page)).first;
    process.release_slot(arrival);
    process.pages.set_slot(arrival, entry.slot);
    process.pages.set_slot(page, Slot::none);
  });
  process.pages.trim(source);

  const bool was_unknown = process.survey.remove(source);
  if (kParkedSpace.contains(target)) return;
  // Short lines serve only pages that are known to be missing.
  if (was_unknown || kParkedSpace.overlaps(source) || process.job.has_short_lines())
    process.survey.doubt(moved(source));
  for (; !local.empty(); local.remove(local.front())) {
    for_each_piece(local.front(), kChunkPages,
                   [&](PageRange run) { listener_.on_present(process, run); });
  }
}

void Mappings::park(Process& process, PageRange range) {
  for (const Region& region : process.regions.within(range)) {
    process.fence.set_parked(true);
    discard(process, parked(region.range));
    const bool was_torn = process.record.torn;
    process.mirror.edit()->torn = true;
    move(process, region.range, parked(region.range).first);
    process.regions.erase(region.range);
    process.mirror.edit()->torn = was_torn;
  }
}

}  // namespace far
