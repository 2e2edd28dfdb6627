#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "client/pager/accounts.h"
#include "client/pager/latencies.h"
#include "client/pager/phase_plan.h"
#include "client/pager/scheduler.h"
#include "client/pager/symptoms.h"
#include "client/pager/tables.h"
#include "client/pager/trace_log.h"
#include "policies/budgets.h"
#include "policies/job_config.h"
#include "policies/line_cache.h"
#include "policies/replace/line_table.h"
#include "policies/savings_estimator.h"

namespace far {

/// A part of a budget: one sized section's, or what the unsized sections share.
struct Share {
  Pages limit;
  /// Local pages, and those on their way in.
  Pages used;
  /// The part of `used` that is on its way in.
  Pages incoming;
  /// The part of `used` that is chosen for eviction.
  Pages leaving;
  /// Room that a plan has given it, and that another share has yet to vacate.
  Pages withheld;
  /// What was turned away for lack of room in this round.
  Pages wanted;
  /// A fault was turned away, so prefetches must not take the room that comes free.
  bool faults_wait = false;
  /// Nothing here can be evicted, so waiting would not help.
  bool exhausted = false;
  /// The part of `used` that programs have pinned.
  Pages kept;
  LineQueue kept_lines;
  LineQueue cold_lines;

  Pages unpinned() const { return limit.beyond(kept); }
  Pages room() const { return limit.beyond(used + withheld); }
  bool nearly_full() const { return used > limit / 2; }
};

struct SectionCounters {
  std::uint64_t faults = 0;
  std::uint64_t remote_faults = 0;
  Pages fetched;
  Pages prefetched;
  /// Hits are invisible, so this is the part that a stream was seen to pass.
  Pages prefetch_used;
  Pages written;
  Pages evicted;
  Duration stall{};
  Latencies misses;

  SectionCounters& operator+=(const SectionCounters& other) {
    faults += other.faults;
    remote_faults += other.remote_faults;
    fetched += other.fetched;
    prefetched += other.prefetched;
    prefetch_used += other.prefetch_used;
    written += other.written;
    evicted += other.evicted;
    stall += other.stall;
    misses += other.misses;
    return *this;
  }
};

struct Section {
  SectionConfig config;
  Share* share = nullptr;
  std::unique_ptr<LineCache> cache;
  SavingsEstimator savings;
  /// The pages that `cache` holds.
  Pages cached;
  /// Those that hints have taken out of it.
  Pages kept;
  Pages cold;
  /// Recent faults, which decide how unsized sections divide their share. One that a little more
  /// room would have saved counts for many.
  std::uint64_t demand = 0;
  std::uint64_t mappings = 0;
  std::uint64_t unmappings = 0;
  SectionCounters counters;

  /// Whether any memory was ever put here. Of the two signs, only faults outlast a restart.
  bool has_matched() const { return mappings > 0 || counters.faults > 0; }
  Pages local() const { return cached + kept + cold; }
  /// Whether adjacent lines that arrive together may be kept, and evicted, as one.
  bool merges_lines() const { return config.ways == 0; }
};

/// Memory of a job that cannot leave, by cause.
struct StaysLocal {
  Bytes shared;
  Bytes file;
  Bytes locked;
  Bytes pinned;
  Bytes read_only;

  Bytes total() const { return shared + file + locked + pinned + read_only; }
};

/// How many transfer buffers of each size one user holds.
using BufferTally = std::array<std::uint32_t, 3>;

/// The processes of one user that share a budget.
struct Job {
  /// Throws Error if the record's config is wrong.
  Job(std::uint32_t record_index, JobRecord& its_record, Account& its_account);

  /// Gives it a budget of its own, which no longer follows a cgroup or the host, and which a
  /// restart keeps. Throws Error, and changes nothing, if its sections do not fit.
  void set_budget(Bytes size);
  /// The same, for a budget that goes on following.
  void resize(Bytes size);
  /// Gives the shares the sizes that its plan now calls for.
  void follow_plan();
  /// Lifts every limit, until the next set_budget().
  void recall();
  /// Copies the counters to the record, for the next daemon.
  void save_figures();
  Pages used() const;
  bool is_at_ceiling(Pages more) const { return record.recalled && used() + more > ceiling; }
  /// The most of a share that may be pinned. The rest is enough for its faults to go on.
  Pages pin_limit(const Share& share) const;
  void note_peak() { peak = std::max(peak, used()); }
  /// What is used, less what has yet to arrive.
  Pages resident() const;
  void note_range() {
    local_range = {std::min(local_range.least, resident()), std::max(local_range.most, used())};
  }

  Owner owner() const { return {user, pod}; }

  std::uint32_t index;
  JobRecord& record;
  std::uint32_t user;
  Pod pod = record.pod;
  /// From 0 to shim::kHighestPriority.
  std::uint8_t priority;
  Account& account;
  Bill bill{account};
  /// What was done about each of its user's limits that it has met.
  ByResource<std::string> limits_met;
  Scheduler::Seat seat{Priority{priority}};
  /// Null if nothing limits them.
  BufferTally* user_buffers = nullptr;
  std::string name;
  std::string command;
  Pages budget;
  /// While it is recalled: what its cgroups and the host had room for, a moment ago.
  Pages ceiling = kUserSpace.size();
  /// Why its budget came back by itself, if it did.
  std::string recall_failure;
  /// The first is the common one.
  std::deque<Share> shares;
  std::vector<Section> sections;
  /// Null unless the sections' sizes change as the program runs.
  std::unique_ptr<PhasePlan> plan;
  /// Null unless it is being profiled.
  std::unique_ptr<TraceLog> trace;

  /// Connections that keep it open.
  std::size_t holders = 0;
  std::size_t processes = 0;
  std::size_t processes_ever = 0;
  /// It is on the list of jobs to choose victims for.
  bool active = false;
  Pages peak;
  HeapRange local_range;
  Pages lost;
  /// The latest name given to far_phase, which is the program's own text, and how many came.
  std::string marked_phase;
  std::uint64_t phase_marks = 0;
  StaysLocal stays_local_peak;
  /// The process with the most that had to stay local: how much, and its size at its largest.
  StaysLocal worst_stays_local;
  Bytes worst_process_size;
  Symptoms symptoms;
  /// Keeps it in the daemon's index of keys.
  std::shared_ptr<const void> key_listing;
};

}  // namespace far
