#pragma once

#include <vector>

#include "client/pager/process.h"
#include "client/pager/residency.h"
#include "client/pager/transfers.h"
#include "client/store/page_store.h"

namespace far {

/// How soon programs miss again, which says whether the next miss is worth waiting for awake.
struct MissRhythm {
  /// Where a thread was last woken from a miss that no prefetcher foresaw, if no fault has
  /// followed.
  std::optional<ProcessId> woken;
  Instant woken_at;
  /// From the wake before that one to the next fault.
  Duration pause = Duration::max();
};

/// How a pager is shared between jobs and users.
struct Sharing {
  bool fair = true;
  /// Null for no limits.
  Accounts* accounts = nullptr;
  /// The limits on remote bytes are not for nodes that a user brought.
  bool hosts_nodes = true;
  /// What the host can still give to programs. Null for no limit.
  std::optional<Bytes> (*available_memory)() = nullptr;
  /// How long the pages that a core file lacks are kept.
  Duration keep_cores{};
};

/// What the parts of one pager share.
struct Context {
  Context(Tables& its_tables, PageStore& its_store, const Sharing& its_sharing)
      : tables(its_tables), store(its_store), sharing(its_sharing), scheduler(sharing.fair) {}

  /// How many more slots the job's user, and the host, may have.
  Pages slots_allowed(const Job& job) const {
    return Pages{sharing.hosts_nodes ? job.account.room(Resource::remote_pages) : UINT64_MAX};
  }

  /// Slots that the job may use, and that no posted task may need.
  Pages spare_slots(const Job& job) const {
    return std::min(store.free_slots({job.priority}).beyond(promised_slots), slots_allowed(job));
  }
  /// Nothing more of the job's can be evicted until slots come free, so its pages stay local.
  bool nodes_full(const Job& job) const {
    return slots_allowed(job) < kChunkPages ||
           (store.full({job.priority}) && spare_slots(job) < kChunkPages);
  }

  void release_slot(Process& process, PageNumber page) {
    const PageEntry* entry = process.pages.find(page);
    if (entry == nullptr || entry->slot == Slot::none) return;
    if (!entry->local()) process.remote -= Pages{1};
    process.slots -= Pages{1};
    const Slot slot = entry->slot;
    process.pages.set_slot(page, Slot::none);
    store.release(slot);
  }
  /// The same for each page of `range` whose entry is `wanted`.
  void release_slots(Process& process, PageRange range,
                     bool (PageEntry::*wanted)() const = &PageEntry::used) {
    process.pages.for_each(range, [&](PageRange part, std::span<PageEntry> entries) {
      for (const PageEntry& entry : entries) {
        if (entry.slot != Slot::none && (entry.*wanted)()) release_slot(process, part.first);
        ++part.first;
      }
    });
  }

  void activate(Process& process) {
    if (!std::exchange(process.active, true)) active.push_back(&process);
  }

  Tables& tables;
  PageStore& store;
  Sharing sharing;
  Scheduler scheduler;
  Residency residency;
  Transfers transfers;
  Instant now;
  Pages promised_slots;
  MissRhythm rhythm;
  std::vector<Process*> active;
};

/// Whether whole chunks of this share should travel as huge pages, which the evictor moves in and
/// out in one step. A small job could not spare the chunks that this keeps in hand, nor a smaller
/// share those on their way.
inline bool uses_huge_pages(const Process& process, const Share& share) {
  return process.job.budget >= kChunkPages * 16 && share.limit >= kChunkPages * 8 &&
         process.evicts() && process.channel()->has_huge_pages.load(std::memory_order_relaxed) != 0;
}

/// A chunk of zeros.
const std::byte* zero_pages();

}  // namespace far
