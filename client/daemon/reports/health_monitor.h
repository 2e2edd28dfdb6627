#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "client/pager/evict/footprint.h"
#include "client/pager/pager.h"
#include "client/store/node_store.h"

namespace far {

/// Finds out which of one worker's jobs far is failing to help, and why. It keeps the findings, and
/// each job's peak of resident memory, in the job's record.
class HealthMonitor {
 public:
  HealthMonitor(Pager& pager, const NodeStore& store) : pager_(pager), store_(store) {}

  /// Call a few times a second while there are jobs, and before giving out their figures.
  void review(Instant now);
  std::unique_ptr<shim::Health> answer(Job& job, const shim::AskHealth& ask);

 private:
  /// The sums over a job's processes.
  struct Usage {
    void add(const Process& process);

    Bytes resident() const { return anonymous + other; }

    Bytes anonymous;
    /// The most of one process, since libraries and shared memory are likely to be the same in
    /// each.
    Bytes other;
    Unreclaimable unreclaimable;
    Bytes remote;
  };
  struct Reading {
    Instant time;
    Duration waited;
  };
  struct History {
    Bytes last_resident;
    /// Since when it has been over its budget without shrinking, and by how much then.
    std::optional<Instant> over_since;
    Bytes excess;
    /// Since when a fault has been waiting with none answered.
    std::optional<Instant> unanswered_since;
    Duration counted_wait{};
    /// Running totals, back to the start of the window.
    std::deque<Reading> readings;
    /// A `far run` is printing its warnings.
    bool is_watched = false;
  };

  void check_budget(Job& job, const Usage& usage, Instant now);
  void check_waiting(Job& job, const Usage& usage, bool is_waiting, Instant now);
  std::string why_no_room(const Job& job) const;
  std::string why_waiting(const Job& job, const Usage& usage) const;
  void raise(Job& job, shim::Concern concern, std::string_view text);
  History& history_of(const Job& job) { return histories_[{job.index, job.record.id}]; }

  Pager& pager_;
  const NodeStore& store_;
  /// By record and id, since a record is reused.
  std::map<std::pair<std::uint32_t, std::uint32_t>, History> histories_;
};

}  // namespace far
