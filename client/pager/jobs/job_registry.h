#pragma once

#include <functional>
#include <map>

#include "client/pager/jobs/job.h"

namespace far {

using TokenSource = std::function<shim::Token()>;

/// The sums over jobs that have closed.
struct EndedJobs {
  SectionCounters counters;
  Pages lost;
};

/// The jobs of one pager. A job stays open while it has a process, or a connection holds it.
class JobRegistry {
 public:
  /// Takes back the jobs that `tables` hold. Throws Error if one is damaged.
  JobRegistry(Tables& tables, Scheduler& scheduler, TokenSource tokens, Accounts* accounts,
              bool on_host_nodes);

  /// Finds or makes the job, and holds it. Throws Error for a wrong config, or past a limit.
  Job& open(const Owner& owner, const shim::Hello& hello, Bytes default_budget);
  static Job& hold(Job& job) { return ++job.connections_, job; }
  void release(Job& job) { --job.connections_, close_if_unused(job); }
  static void add_process(Job& job) { ++job.processes_, ++job.processes_ever_; }
  void remove_process(Job& job) { --job.processes_, close_if_unused(job); }
  void close_if_unused(Job& job);

  /// By the number of its record.
  Job* find(std::uint32_t index) const;
  std::vector<Job*> all() const;
  std::size_t count() const { return jobs_.size(); }
  const EndedJobs& ended() const { return ended_; }

 private:
  Job& add(std::uint32_t index, ConfigFile config);

  RecordFile<JobRecord>& records_;
  Scheduler& scheduler_;
  TokenSource tokens_;
  Accounts unlimited_;
  Accounts& accounts_;
  bool on_host_nodes_;
  std::map<std::uint32_t, std::unique_ptr<Job>> jobs_;
  EndedJobs ended_;
};

}  // namespace far
