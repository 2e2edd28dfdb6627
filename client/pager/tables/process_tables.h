#pragma once

#include <deque>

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
              {[&](Slot slot) { store.retain(slot); }, [&](Slot slot) { store.release(slot); },
               [&](Slot slot) { return store.is_borrowed(slot); }}),
        store_(store) {}

  /// Makes the copy in the state directory, if there is room.
  void save();
  /// Goes on with a sound copy from the last daemon.
  void recover(const Tables& tables, SavedRecords& records, PageTable::SharedChunks& shared);

  void release_slot(PageNumber page);
  /// The same for each page of `range` whose entry is `wanted`.
  void release_slots(PageRange range, bool (PageEntry::*wanted)() const = &PageEntry::used);
  /// Not those of a shared region, which would free no room.
  void release_own_slots(PageRange range);
  /// For local pages, whose patches would otherwise be merged in vain.
  void release_patched_slots(PageRange range);
  /// Whether nothing tells what some missing page of `range` holds.
  bool is_undecidable(PageRange range) const;

  /// A process that only reads shared regions should cost the pool nothing. So until a page of its
  /// own is to leave, or one turns out changed, no slots are leased or set aside for it.
  bool only_borrows() const {
    return pages.borrowed() > Pages{} && pages.borrowed() == pages.slots() && !has_own_victims;
  }
  /// The slots of a shared region that the process is about to map, by a ticket. Each holds a
  /// reference. A restart forgets them, and the process then asks again.
  void offer(std::uint64_t ticket, std::span<const SlotRun> runs);
  /// Enters the next slots of that offer at `range`. Fails unless whole runs fill it.
  bool take_offer(std::uint64_t ticket, PageRange range);
  void withdraw_offer(std::uint64_t ticket);
  void withdraw_offers();

  const ProcessId id;
  Mirror mirror;
  const ProcessRecord& record = mirror.record();
  PageTable pages;
  RegionMap regions{mirror};
  bool has_own_victims = false;

 private:
  PatchedStore& store_;
  std::map<std::uint64_t, std::deque<SlotRun>> offers_;
};

}  // namespace far
