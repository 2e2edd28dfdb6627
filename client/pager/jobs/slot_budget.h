#pragma once

#include "client/pager/jobs/job.h"

namespace far {

/// Keeps slots leased ahead of need, and sets them aside for pages that an evictor is taking out.
class SlotBudget {
 public:
  explicit SlotBudget(PageStore& store) : store_(store) {}

  /// Slots that the job may use, and that no posted task may need.
  Pages spare(const Job& job) const {
    return std::min(spare(job.priority), job.quota.slots_left());
  }
  Pages spare(Priority priority) const { return store_.free_slots(priority).beyond(promised_); }
  /// Nothing more of the job's can be evicted until slots come free, so its pages stay local.
  bool is_full(const Job& job) const {
    return job.quota.slots_left() < kChunkPages ||
           (store_.full(job.priority) && spare(job) < kChunkPages);
  }

  /// Warns the job if that keeps it beyond its budget.
  void note_shortage(Job& job) const {
    if (job.is_paging() && job.quota.slots_left() < kChunkPages)
      job.quota.report(Resource::remote_pages);
    if (!job.record.recalled && job.resident() > job.budget() && is_full(job))
      job.symptoms.lacked_room = true;
  }

  Pages promised() const { return promised_; }
  void promise(Pages slots) { promised_ += slots; }
  void end_promise(Pages slots) { promised_ -= slots; }

  /// What the store is asked to keep free.
  struct Need {
    bool operator==(const Need&) const = default;

    /// The highest among the jobs that page.
    std::optional<Priority> priority;
    /// Promised to late evictors. Those may never finish, so this must not count as free.
    Pages tied_up;
  };
  void set_need(Need need) {
    if (std::exchange(need_, need) == need) return;
    store_.want_free_slots(need.priority ? kAhead + need.tied_up : Pages{},
                           need.priority.value_or(Priority{}));
  }
  /// Returns whether that was news.
  bool add_need(Priority priority) {
    const bool is_higher = need_.priority < priority;
    if (is_higher) set_need({priority, need_.tied_up});
    return is_higher;
  }

 private:
  static constexpr Pages kAhead = to_pages(mib(24));

  PageStore& store_;
  Pages promised_;
  Need need_;
};

}  // namespace far
