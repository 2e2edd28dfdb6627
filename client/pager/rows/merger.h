#pragma once

#include <list>

#include "client/pager/fetch/transfers.h"
#include "client/pager/jobs/job_registry.h"
#include "client/pager/jobs/slot_budget.h"
#include "client/pager/tables/patched_store.h"

namespace far {

/// Frees the log of scattered writes: fetches the pages with the oldest, and stores them afresh. It
/// waits until the log is nearly full, so that each page takes many along, or until writes stop.
class Merger {
 public:
  Merger(PatchedStore& store, Transfers& transfers, SlotBudget& slots, const JobRegistry& jobs,
         const Instant& now)
      : store_(store), transfers_(transfers), slots_(slots), jobs_(jobs), now_(now) {}

  void note_patches() { last_patch_ = now_; }
  /// For a scatter that finds no room, in each round. Returns false if that may last, as when a
  /// node is out or full.
  bool make_room();
  bool is_busy() const { return !batches_.empty(); }
  /// The priority for which it needs free slots, if any.
  std::optional<Priority> need() const { return store_.fullness() > 0 ? priority_ : std::nullopt; }

  /// Returns when the next round is due.
  Instant advance();
  /// Returns false if the fetch is not one of its own.
  bool on_fetched(FetchResult result);

 private:
  struct Batch {
    PatchedStore::Origin origin;
    std::vector<Slot> aliases;
    TransferId transfer = 0;
    Pages promised;
    bool has_arrived = false;
  };

  bool start();
  /// Returns false if it has to wait for the write buffer.
  bool commit(Batch& batch);
  void end(Batch& batch);
  /// Null once its job has ended, when only a core file holds its pages.
  Section* section_of(PatchedStore::Origin origin) const;
  Priority priority_of(PatchedStore::Origin origin) const;

  PatchedStore& store_;
  Transfers& transfers_;
  SlotBudget& slots_;
  const JobRegistry& jobs_;
  const Instant& now_;
  std::list<Batch> batches_;
  std::optional<Priority> priority_;
  Instant last_patch_;
  /// Since when scatters have waited with no room coming free.
  std::optional<Instant> wanted_since_;
  Instant next_try_;
  /// The last try found the nodes full, or failed to fetch.
  bool is_blocked_ = false;
  PatchLog::Position last_tail_ = 0;
};

}  // namespace far
