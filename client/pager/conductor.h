#pragma once

#include "client/pager/roster.h"

namespace far {

/// Carries out a job's plan: at each change of phase it resizes the sections, which sends finished
/// ones away, and fetches what the phase and the next one need.
class Conductor {
 public:
  Conductor(Context& context, const Roster& roster) : context_(context), roster_(roster) {}

  /// For a job that has a plan, once victims have been chosen. Adds to `chosen` likewise. Returns
  /// whether a phase began, and so left work for the next poll.
  bool advance(Job& job, std::vector<Process*>& chosen);

 private:
  struct Piece {
    Process* process;
    PageRange range;
  };

  bool sees_new_phase(Job& job) const;
  std::vector<Piece> heap_of(const Job& job, std::size_t section) const;
  void lay_tripwires(const Job& job, std::size_t section);
  void fetch(const Job& job, std::size_t section, bool is_in_use);

  Context& context_;
  const Roster& roster_;
};

/// Counts an unmapping as a cue, before `range` is forgotten.
void note_unmapping(const Process& process, PageRange range);

}  // namespace far
