#pragma once

#include "client/pager/fetch/faults.h"

namespace far {

/// Holds a thread that has missed while its Interpreter names the pages that it will miss next, and
/// until those are in. The thread's memory so stays as its registers saw it, and it waits only
/// once. docs/runahead.md has the design.
class Runahead final : public MissListener {
 public:
  Runahead(Fetcher& fetcher, const MissRhythm& rhythm, const SlotBudget& slots, const Instant& now)
      : fetcher_(fetcher), rhythm_(rhythm), slots_(slots), now_(now) {}

  void on_miss(Process& process, const Fault& fault, bool is_in_stream) override;
  static void on_findings(Process& process);
  static bool has_work(const Process& process);
  /// Returns when the next round is due.
  Instant advance(Process& process);
  /// Call a few times a second.
  void tend(Process& process) const;

 private:
  struct Run;
  struct State;

  void start(Process& process, const Fault& fault, const runahead::Registers& registers);
  bool ask(Process& process, Run& run) const;
  void take(Process& process, const runahead::Findings& findings) const;
  /// Returns false if it has to wait.
  bool fetch(Process& process, Run& run, PageNumber page);
  bool is_on_its_way(const Process& process, PageNumber page) const;
  void release(Process& process, const Run& run);
  /// Returns whether the run is over.
  bool advance(Process& process, Run& run);

  Fetcher& fetcher_;
  const MissRhythm& rhythm_;
  const SlotBudget& slots_;
  const Instant& now_;
};

}  // namespace far
