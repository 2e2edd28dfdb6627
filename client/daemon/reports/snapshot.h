#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/pager/evict/footprint.h"
#include "client/pager/pager.h"
#include "client/store/node_store.h"

/// Plain copies of a worker's figures. They are taken on its thread, and may then go to any other.
namespace far {

struct SectionSnapshot {
  std::string name;
  Bytes line;
  /// In its caches of short lines, or zero.
  std::uint32_t line_ways = 0;
  Pages line_caches;
  /// Whether `limit` is its own, and not shared with the other unsized sections.
  bool sized = false;
  Pages limit;
  Pages local;
  /// Only after count_remote_by_section().
  Pages remote;
  /// It has a match, which nothing has met so far.
  bool unmatched = false;
  SectionCounters counters;
};

struct JobSnapshot {
  /// What commands call it; a restart keeps it.
  std::uint32_t id = 0;
  std::uint32_t user = 0;
  Pod pod = Pod::host;
  /// Both are users' text, and need not be UTF-8. The name may be empty.
  std::string name;
  std::string command;
  Pages budget;
  bool is_automatic = false;
  Percentage max_stall;
  Pages local;
  Pages peak;
  /// Of all of its memory, as the kernel counts it.
  Bytes peak_resident;
  Pages remote;
  Pages lost;
  Pages reserved;
  bool recalled = false;
  /// It is recalled, and the nodes hold nothing of it.
  bool home = false;
  std::string recall_failure;
  /// In the hands of an evictor that has been stopped.
  Pages held_up;
  std::size_t processes = 0;
  std::size_t processes_ever = 0;
  /// How often a phase of its plan began.
  std::uint64_t phase_changes = 0;
  /// The sum over the sections.
  SectionCounters counters;
  StaysLocal stays_local_peak;
  std::vector<std::string> warnings;
  /// Whether one of those is about each shim::Concern.
  std::array<bool, shim::kConcernNames.size()> concerns{};
  std::vector<SectionSnapshot> sections;
};

struct WorkerSnapshot {
  std::vector<JobSnapshot> jobs;
  StoreStatus store;
  EndedJobs ended;
};

JobSnapshot take_snapshot(const Job& job, const Pager& pager);
WorkerSnapshot take_snapshot(const Pager& pager, const NodeStore& store);

/// The whole host's. Each node appears once, with the sum of what the workers have there, and the
/// worst of what they see.
StoreStatus merged_store_status(const std::vector<WorkerSnapshot>& workers);

}  // namespace far
