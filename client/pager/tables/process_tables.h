#pragma once

#include "client/pager/tables/page_table.h"
#include "client/pager/tables/patched_store.h"
#include "client/pager/tables/region_map.h"

namespace far {

/// What it takes to give one process the right bytes: its record, its regions and its slots.
class ProcessTables {
 public:
  ProcessTables(Tables& tables, ProcessId its_id, Account& account, PatchedStore& store)
      : id(its_id),
        mirror(tables, id, account),
        pages(mirror,
              {[&](Slot slot) { store.retain(slot); }, [&](Slot slot) { store.release(slot); }}),
        store_(store) {}

  /// Makes the copy in the state directory, if there is room.
  void save();
  /// Goes on with a sound copy from the last daemon.
  void recover(const Tables& tables, SavedRecords& records, PageTable::SharedChunks& shared);

  void release_slot(PageNumber page);
  /// The same for each page of `range` whose entry is `wanted`.
  void release_slots(PageRange range, bool (PageEntry::*wanted)() const = &PageEntry::used);
  /// For local pages, whose patches would otherwise be merged in vain.
  void release_patched_slots(PageRange range);
  /// Whether nothing tells what some missing page of `range` holds.
  bool is_undecidable(PageRange range) const;

  const ProcessId id;
  Mirror mirror;
  const ProcessRecord& record = mirror.record();
  PageTable pages;
  RegionMap regions{mirror};

 private:
  PatchedStore& store_;
};

}  // namespace far
