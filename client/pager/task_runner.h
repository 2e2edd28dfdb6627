#pragma once

#include "client/pager/eviction.h"
#include "client/pager/survey.h"

namespace far {

/// Keeps at most one task with each process's evictor, and notices when it does not answer.
class TaskRunner {
 public:
  TaskRunner(Context& context, Installer& installer)
      : context_(context), eviction_(context, installer), survey_(context) {}

  /// Call only when every event that has been read is applied.
  void post(Process& process);
  /// Takes in the posted task if it has finished.
  void collect(Process& process);
  /// The slow part: lateness, pages that were stuck, and unknown pages.
  void tend(Process& process);
  /// Picks up the task, if any, that an earlier daemon left in the process's Channel.
  void inherit(Process& process);
  /// Drops the posted task, and the queued lines, of a process that has no pages left.
  void forget(Process& process);
  void abandon(Process& process);

 private:
  static void clear(Process& process);

  Context& context_;
  Eviction eviction_;
  Survey survey_;
};

}  // namespace far
