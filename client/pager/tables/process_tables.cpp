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

void ProcessTables::release_patched_slots(PageRange range) {
  pages.for_each_slot(range, [&](PageNumber page, const PageEntry& entry) {
    if (store_.has_patches(entry.slot)) release_slot(page);
  });
}

bool ProcessTables::is_undecidable(PageRange range) const {
  const auto is_marked = [](const Region& region) { return region.traits.undecidable; };
  return record.undecidable ||
         (record.has_undecidable_regions && std::ranges::any_of(regions.within(range), is_marked));
}

}  // namespace far
