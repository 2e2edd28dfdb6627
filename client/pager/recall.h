#pragma once

#include "client/pager/context.h"

namespace far {

/// Brings the pages of a recalled job home, and frees their slots. It walks a process's table a
/// little at a time, and walks it again until it meets no slot, since evictions that were under way
/// still finish.
class Recall {
 public:
  explicit Recall(Context& context) : context_(context) {}

  /// Takes a short step, which turns remote pages into wishes. Returns whether another is due now.
  bool advance(Process& process);

 private:
  bool begin_sweep(Process& process) const;
  void sweep_chunk(Process& process, PageRange chunk);
  void end_sweep(Process& process) const;

  Context& context_;
};

/// Whether the nodes hold nothing of a recalled job's process.
bool is_home(const Process& process);

}  // namespace far
