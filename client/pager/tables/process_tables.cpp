#include "client/pager/tables/process_tables.h"

namespace far {

void ProcessTables::save() {
  mirror.save(regions.size(), pages.chunk_count(), [&] {
    regions.save();
    pages.save();
  });
}

void ProcessTables::recover(const Tables& tables, SavedRecords& records,
                            PageTable::SharedChunks& shared) {
  mirror.adopt(records);
  std::ranges::sort(records.regions, {},
                    [&](std::uint32_t number) { return tables.regions[number].range.first; });
  for (const std::uint32_t number : records.regions)
    regions.recover(tables.regions[number].region());
  for (const std::uint32_t number : records.chunks) pages.recover(tables.chunks[number]);
  for (const std::uint32_t link : records.links) {
    const std::uint32_t number = tables.links[link].chunk;
    pages.recover_shared(tables.chunks[number], number, shared);
  }
}

void ProcessTables::release_slot(PageNumber page) {
  const PageEntry* entry = pages.find(page);
  if (entry == nullptr || entry->slot == Slot::none) return;
  const Slot slot = entry->slot;
  pages.set_slot(page, Slot::none);
  store_.release(slot);
}

void ProcessTables::release_slots(PageRange range, bool (PageEntry::*wanted)() const) {
  pages.for_each_slot(range, [&](PageNumber page, const PageEntry& entry) {
    if ((entry.*wanted)()) release_slot(page);
  });
}

void ProcessTables::release_own_slots(PageRange range) {
  pages.for_each_slot(range, [&](PageNumber page, const PageEntry& entry) {
    if (!store_.is_borrowed(entry.slot)) release_slot(page);
  });
}

void ProcessTables::release_patched_slots(PageRange range) {
  pages.for_each_slot(range, [&](PageNumber page, const PageEntry& entry) {
    if (store_.has_patches(entry.slot)) release_slot(page);
  });
}

void ProcessTables::offer(std::uint64_t ticket, std::span<const SlotRun> runs) {
  std::ranges::copy(runs, std::back_inserter(offers_[ticket]));
}

bool ProcessTables::take_offer(std::uint64_t ticket, PageRange range) {
  const auto found = offers_.find(ticket);
  if (found == offers_.end()) return false;
  for (auto& runs = found->second; !runs.empty() && runs.front().size <= range.size();
       runs.pop_front()) {
    for (Pages offset; offset < runs.front().size; offset += Pages{1}, ++range.first) {
      release_slot(range.first);
      pages.set_slot(range.first, runs.front()[offset]);
    }
  }
  return range.empty();
}

void ProcessTables::withdraw_offer(std::uint64_t ticket) {
  const auto offer = offers_.extract(ticket);
  if (offer.empty()) return;
  for (const SlotRun& run : offer.mapped()) {
    for (Pages offset; offset < run.size; offset += Pages{1}) store_.release(run[offset]);
  }
}

void ProcessTables::withdraw_offers() {
  while (!offers_.empty()) withdraw_offer(offers_.begin()->first);
}

bool ProcessTables::is_undecidable(PageRange range) const {
  const auto is_marked = [](const Region& region) { return region.traits.undecidable; };
  return record.undecidable ||
         (record.has_undecidable_regions && std::ranges::any_of(regions.within(range), is_marked));
}

}  // namespace far
