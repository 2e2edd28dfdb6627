#pragma once

#include "client/pager/jobs/job.h"
#include "client/pager/layout/event_fence.h"
#include "client/pager/layout/survey.h"
#include "client/pager/tables/process_tables.h"

namespace far {

using Whereabouts = runahead::PresenceTable::Presence;
using Traced = shim::TraceEvent::Kind;

/// One address space of a job. What is fetched, evicted or advised there is those rooms' own state.
class Process : public ProcessTables, public PrivateStates {
 public:
  /// A chunk's table, in fard's memory and in the state directory.
  static constexpr std::size_t kChunkTableSize =
      kChunkPages.count * (sizeof(PageEntry) + sizeof(Slot));

  Process(Tables& tables, PatchedStore& store, ProcessId its_id, Job& its_job,
          std::vector<Process*>& active)
      : ProcessTables(tables, its_id, its_job.quota.account, store),
        job(its_job),
        active_(active) {}

  shim::Channel* channel() const { return space ? space->channel() : nullptr; }
  /// Has the pager visit it in every round, until no room has work for it.
  void activate() {
    if (!std::exchange(is_active_, true)) active_.push_back(this);
  }
  /// Whether whole chunks of this share should travel as huge pages, which the evictor moves in and
  /// out in one step. A small job could not spare the chunks that this keeps in hand, nor a smaller
  /// share those on their way.
  bool uses_huge_pages(const Share& share) const {
    return job.budget() >= kChunkPages * 16 && share.limit() >= kChunkPages * 8 &&
           fence.may_evict() && channel()->has_huge_pages.load(std::memory_order_relaxed) != 0;
  }
  /// Reports to `far profile` and `far size`, if they run.
  void trace(Instant now, Traced kind, PageRange range, std::uint64_t value = 0) const {
    if (job.sampler) job.sampler->on_event(id, kind, range, value, now);
    if (!job.trace) return;
    job.trace->add({.nanoseconds = std::chrono::nanoseconds(now.time_since_epoch()).count(),
                    .range = range,
                    .value = value,
                    .process = id,
                    .kind = kind,
                    .evictor_thread = channel() != nullptr ? channel()->evictor_thread.load() : 0});
  }

  /// Null unless an interpreter is at work on it.
  runahead::PresenceTable* presence_table() const {
    return space && space->interpreter() != nullptr ? space->interpreter()->presence() : nullptr;
  }
  /// Tells any interpreter that `range`, which lies in one chunk, has come or gone.
  void show_presence(PageRange range, Whereabouts presence) const {
    if (runahead::PresenceTable* table = presence_table()) table->update(range, presence);
  }

  /// Brings the user's account up to date with its tables, its lines, and the pages that are
  /// leaving.
  void update_bill(std::size_t lines, Pages leaving) {
    // A line with its place in a cache, or a region or a range with its node in a tree.
    constexpr std::size_t kSmallRecordSize = 96;
    const std::size_t small_records = lines + regions.size() + survey.range_count();
    bill_.set(Resource::connections, 1);
    bill_.set(Resource::regions, regions.size());
    bill_.set(Resource::table_bytes,
              pages.chunk_count() * kChunkTableSize + small_records * kSmallRecordSize);
    if (job.quota.on_host_nodes)
      bill_.set(Resource::remote_pages, (pages.slots() - pages.borrowed() + leaving).count);
  }

  Job& job;
  /// Null after a restart, until the process comes back.
  const std::unique_ptr<AddressSpace>& space = space_;
  EventFence fence{space, record};
  Survey survey;

 private:
  friend class ProcessRegistry;

  std::unique_ptr<AddressSpace> space_;
  std::vector<Process*>& active_;
  bool is_active_ = false;
  Bill bill_{job.quota.account};
};

}  // namespace far
