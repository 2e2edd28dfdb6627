#pragma once

#include "client/pager/evict/write_back.h"
#include "client/pager/jobs/slot_budget.h"

namespace far {

/// Only a thread of the process can move a huge page in, so those ride along with its tasks.
class HugePageSource {
 public:
  virtual ~HugePageSource() = default;
  /// Puts some into the process's Channel, and returns how many.
  virtual std::size_t load(Process& process) = 0;
  /// Takes them back: those that a task which `has_run` moved in, and the rest.
  virtual void unload(Process& process, bool has_run) = 0;
  /// The evictor does not answer, so nothing may wait for it.
  virtual void write_off(Process& process) = 0;
};

/// Keeps at most one task with each process's evictor, and notices when it does not answer.
class EvictorLink {
 public:
  /// The pager's own copy of the task that it posted, since the program can rewrite the Channel's.
  struct Task {
    shim::Task::Kind kind{};
    Instant since;
    std::vector<PageRange> runs;
    /// Those that are to leave, and their lines. A task from an earlier daemon has no lines.
    Pages pages;
    std::vector<LineId> lines;
    /// What the store may need for them.
    Pages slots;
  };

  EvictorLink(PageStore& store, SlotBudget& slots, Residency& residency, HugePageSource& huge_pages,
              const Instant& now)
      : store_(store), slots_(slots), residency_(residency), huge_pages_(huge_pages), now_(now) {}

  /// Posts a survey, or else victims and huge pages, if there are any and the fence allows. Returns
  /// when the next round is due.
  Instant advance(Process& process);
  static bool has_result(const Process& process);
  /// Takes that result in. Returns false if it has to wait for the store.
  bool commit(Process& process);
  /// The slow part: lateness, and pages that were stuck. Adds to `need`, and returns whether it
  /// did.
  bool tend(Process& process, SlotBudget::Need& need);
  static void on_nudge(Process& process);
  static void on_disconnect(Process& process);
  /// Picks up the task, if any, that an earlier daemon left in the process's Channel.
  void inherit(Process& process);
  /// Undoes a task that never ran, or whose process has ended.
  void abandon(Process& process);

  static const Task& task_of(const Process& process) { return process.state<State>().task; }
  static bool has_work(const Process& process) {
    return process.fence.has_task() ||
           (process.fence.may_evict() && Residency::has_victims(process));
  }
  static void update_bill(Process& process) {
    process.update_bill(Residency::tally_of(process).lines, task_of(process).pages);
  }

 private:
  struct State {
    Task task;
    /// The Channel's buffers have been used since they were last freed.
    bool has_worked = false;
  };

  void post(Process& process);
  void add_victims(Process& process, Task& task);
  /// Takes those that need no slot, and sets aside the others where they cannot or need not leave.
  /// Returns false if it took none because the next one should get a slot.
  bool add_borrowed_victims(Process& process, Task& task, Pages most);
  void add_line(Process& process, Task& task, LineId line);
  void adopt_surveyed(Process& process, const Task& task);
  void promise_slots(const Job& job, Task& task);
  void end_task(Process& process);

  PageStore& store_;
  SlotBudget& slots_;
  Residency& residency_;
  HugePageSource& huge_pages_;
  const Instant& now_;
  WriteBack write_back_{store_, residency_, now_};
};

}  // namespace far
