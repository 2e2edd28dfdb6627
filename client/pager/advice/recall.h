#pragma once

#include "client/pager/advice/headroom.h"
#include "client/pager/evict/residency.h"
#include "client/pager/layout/process_registry.h"

namespace far {

/// Brings all pages home while there is memory for them: those of a recalled job, of a process that
/// is about to dump core, and of a child whose userfaultfd only fard still holds.
class Recall {
 public:
  Recall(Residency& residency, const JobRegistry& jobs, const ProcessRegistry& processes,
         AvailableMemory available, bool keeps_cores, const Instant& now)
      : residency_(residency),
        jobs_(jobs),
        processes_(processes),
        available_(available),
        keeps_cores_(keeps_cores),
        now_(now) {}

  /// Has the job's evictors measure their cgroups, for start().
  void ask(const Job& job) const;
  bool has_answers(const Job& job) const;
  /// Lifts the job's budget. Throws Error, with the figures, if its pages would not fit.
  void start(Job& job) const;
  /// Call it once the job has a budget again.
  void on_ended(Job& job) const;
  /// Gives the budget back to each recalled job whose memory has run short.
  void review();

  /// Keeps a walk over its pages queued while it needs one, and answers it if it is about to dump
  /// core.
  void tend(Process& process) const;
  /// Whether the nodes hold nothing of it, and nothing is on its way there.
  static bool is_home(const Process& process);

 private:
  void find_unheld_children() const;
  // These return whether the process's pages are to be fetched.
  bool tend_unheld(Process& child) const;
  bool tend_crash(Process& process) const;

  Residency& residency_;
  const JobRegistry& jobs_;
  const ProcessRegistry& processes_;
  AvailableMemory available_;
  bool keeps_cores_;
  const Instant& now_;
  Instant next_review_;
};

}  // namespace far
