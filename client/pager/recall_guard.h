#pragma once

#include <vector>

#include "client/pager/roster.h"

namespace far {

/// Lets pages come home only while there is memory for them: those of a recalled job, of a process
/// that is about to dump core, and of a child whose userfaultfd only fard still holds.
class RecallGuard {
 public:
  RecallGuard(Context& context, const Roster& roster) : context_(context), roster_(roster) {}

  /// Has the job's evictors measure their cgroups, for start().
  void ask(const Job& job) const;
  bool has_answers(const Job& job) const;
  /// Lifts the job's budget. Throws Error, with the figures, if its pages would not fit.
  void start(Job& job) const;
  /// Call it once the job has a budget again.
  void on_ended(Job& job) const;
  /// Gives the budget back to each recalled job whose memory has run short.
  void review();

  /// Returns whether its own pages are to be fetched, and answers it if it is about to dump core.
  bool tend(Process& process) const;

 private:
  void find_unheld_children() const;
  bool tend_unheld(Process& child) const;
  std::vector<Process*> processes_of(const Job& job) const;
  void give_budget_back(Job& job, const std::string& shortage) const;

  Context& context_;
  const Roster& roster_;
  Instant next_review_;
};

}  // namespace far
