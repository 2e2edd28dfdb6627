#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "client/pager/address_space.h"
#include "client/pager/hint_queues.h"
#include "client/pager/job.h"
#include "client/pager/page_table.h"
#include "client/pager/range_set.h"
#include "client/pager/region_map.h"
#include "policies/prefetcher.h"

namespace far {

struct Fault {
  PageNumber page;
  std::uint32_t thread = 0;
  Instant since;
};

/// A prefetch, inside one chunk, that waits for room or for a buffer.
struct Wish {
  PageRange range;
  std::uint8_t section = 0;
  bool marker = false;
};

/// The pager's own copy of the task that it posted, since the program can rewrite the Channel's.
struct PostedTask {
  shim::Task::Kind kind{};
  Instant since;
  std::vector<PageRange> runs;
  Pages pages;
  std::vector<LineId> lines;
  std::vector<TransferId> installs;
};

/// Pages that may be present although no line holds them. A discard's event comes before its pages
/// go, and evicting one in between would bring old bytes back. So such pages pass through three
/// sets, and only those in the last may be looked at.
struct Unknowns {
  RangeSet doubtful;
  /// Waiting for the shim to confirm that earlier discards have finished.
  RangeSet settling;
  RangeSet unsurveyed;
  std::uint32_t settle_round = 0;
  Instant next_settle;
  Instant next_survey;

  bool empty() const { return doubtful.empty() && settling.empty() && unsurveyed.empty(); }
  bool contains(PageNumber page) const {
    return doubtful.contains(page) || settling.contains(page) || unsurveyed.contains(page);
  }
  /// Returns whether any of `range` was unknown.
  bool remove(PageRange range) {
    const bool was_doubtful = doubtful.remove(range);
    const bool was_settling = settling.remove(range);
    return unsurveyed.remove(range) || was_doubtful || was_settling;
  }
};

/// How far a recall is with one process.
struct RecallSweep {
  /// Set while it walks the table.
  std::optional<PageNumber> cursor;
  bool met_slot = false;
  /// These are of the last walk that ended.
  bool found_nothing = false;
  Pages remote_before;
  Instant next;
};

/// Everything that the pager knows of one address space.
struct Process {
  Process(Tables& tables, ProcessId process_id, Job& its_job)
      : id(process_id),
        job(its_job),
        mirror(tables, id, job.account),
        prefetchers(job.sections.size()) {}

  shim::Channel* channel() const { return space ? space->channel() : nullptr; }
  /// Whether an event has been read that the tables do not show yet.
  bool is_behind() const { return journal_next < journal_end; }
  /// Whether its pages can be expected to leave when they are chosen.
  bool evicts() const { return space && space->connected() && !late_since && !homing; }

  ProcessId id;
  Job& job;
  Mirror mirror;
  const ProcessRecord& record = mirror.record();
  /// Null after a restart, until the process comes back.
  std::unique_ptr<AddressSpace> space;
  PageTable pages{mirror};
  RegionMap regions{mirror};
  /// For each section, made on first use.
  std::vector<std::unique_ptr<Prefetcher>> prefetchers;

  /// The part of the journal that is still to be applied.
  std::size_t journal_next = 0;
  std::size_t journal_end = 0;
  /// The first of those was begun before.
  bool retries_event = false;
  /// There may be unread messages.
  bool readable = true;
  /// A fork of it may be waiting at its gate.
  bool fork_waits = false;
  /// It has work that the pager must come back to.
  bool active = false;
  bool gone = false;
  /// The kernel refused a copy or a move because an event was under way.
  bool interrupted = false;
  /// Old mappings are kept aside for events that come out of order.
  bool has_displaced = false;
  /// While its record is unchecked: the regions below this are known to be mapped.
  PageNumber checked_to = kUserSpace.first;
  /// While its record awaits its parent.
  std::future<Wipes> wipes;
  /// Its evictor did not answer in time, and has not been heard from since.
  std::optional<Instant> late_since;

  std::vector<Fault> waiting;
  std::deque<Wish> wishes;
  /// Transfers that are ready to be copied in, and those for the evictor to move in.
  std::vector<TransferId> arrived;
  std::deque<TransferId> huge_arrived;

  std::deque<LineId> victims;
  /// Lines that could not move, to be tried again now and then.
  std::deque<LineId> stuck;
  Instant next_stuck_retry;
  bool task_posted = false;
  PostedTask task;
  Unknowns unknowns;
  RecallSweep sweep;
  /// It is about to dump core, so what comes home stays, and counts against no budget.
  bool homing = false;
  Instant next_room_check;
  HintQueues hints;

  Pages remote;
  /// Those, and the local pages that still have an old copy on the nodes.
  Pages slots;
  std::size_t lines = 0;
  Bill bill{job.account};
  Pages stuck_pinned;
  Pages stuck_locked;
  Pages stuck_read_only;
  StaysLocal most_stays_local;
  Bytes largest_size;
};

}  // namespace far
