#pragma once

#include <bit>

#include "client/pager/jobs/job.h"
#include "client/pager/tables/process_tables.h"

namespace far {

/// Keeps slots leased ahead of need, and sets them aside for pages that an evictor is taking out.
class SlotBudget {
 public:
  explicit SlotBudget(PageStore& store) : store_(store) {}

  /// The most slots, and buffers, that so many of the job's pages take with their lines' tags.
  static Pages slots_for(const Job& job, Pages pages) {
    if (!job.has_short_lines() || pages == Pages{}) return pages;
    return pages + pages / kPagesToOneOfTags + kPartPagesOfTags;
  }
  static Pages pages_for(const Job& job, Pages slots) {
    if (!job.has_short_lines()) return slots;
    return slots.beyond(kPartPagesOfTags) * kPagesToOneOfTags / (kPagesToOneOfTags + 1);
  }

  /// How many of the job's pages would find a slot that no posted task may need.
  Pages spare(const Job& job) const {
    return std::min(pages_for(job, spare(job.priority)), job.quota.slots_left());
  }
  Pages spare(Priority priority) const { return store_.free_slots(priority).beyond(promised_); }
  /// Nothing more of the job's can be evicted until slots come free, so its pages stay local.
  bool is_full(const Job& job) const {
    return job.quota.slots_left() < kChunkPages ||
           (store_.full(job.priority) && spare(job) < kChunkPages);
  }

  /// A borrowed page seldom needs a slot to leave, and can wait in the buffer if it has changed.
  bool lets_borrower_go(const Job& job) const {
    return !job.quota.account.is_overdrawn(Resource::remote_pages) &&
           store_.takes_unpromised(job.priority);
  }
  /// A process of a job that is full may still have borrowed pages to evict.
  bool is_full(const Job& job, const ProcessTables& process) const {
    return is_full(job) && !(process.pages.borrowed() > Pages{} && lets_borrower_go(job));
  }

  /// Warns the job if that keeps it beyond its budget.
  void note_shortage(Job& job, const ProcessTables& process) const {
    if (job.is_paging() && job.quota.slots_left() < kChunkPages)
      job.quota.report(Resource::remote_pages);
    if (!job.record.recalled && job.resident() > job.budget() && is_full(job) &&
        !process.only_borrows())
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
  static constexpr std::uint64_t kPagesToOneOfTags =
      kShortestLine.count / PageStore::kLineTag.count;
  /// Each size of short line may leave a page of tags partly empty.
  static constexpr Pages kPartPagesOfTags{std::countr_zero(kPageSize / kShortestLine.count)};

  PageStore& store_;
  Pages promised_;
  Need need_;
};

}  // namespace far
