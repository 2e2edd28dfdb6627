#pragma once

#include "client/pager/installer.h"

namespace far {

/// Has a process's evictor take victims out and move huge pages in, and stores what comes out.
class Eviction {
 public:
  Eviction(Context& context, Installer& installer) : context_(context), installer_(installer) {}

  /// Fills in the process's task, and returns whether there is anything to do.
  bool prepare(Process& process);
  /// Takes in a finished task. Returns false if it has to wait for the store.
  bool commit(Process& process);
  /// Undoes prepare(), for a task that never ran.
  void abandon(Process& process);
  /// Takes over a task that an earlier daemon posted.
  void inherit(Process& process);

  /// Stops counting on a process whose evictor does not answer, so that it holds up no other.
  void write_off(Process& process);
  void retry_stuck(Process& process);
  /// Frees the queued lines of a process that has no pages left.
  void forget(Process& process);

 private:
  void add_victims(Process& process);
  void add_installs(Process& process);
  void store_run(Process& process, PageRange run, std::size_t position);
  void settle_line(Process& process, LineId id);

  Context& context_;
  Installer& installer_;
  std::array<shim::Outcome, shim::kTaskPages> outcomes_{};
  std::vector<PageNumber> changed_;
  std::vector<const std::byte*> contents_;
  std::vector<Slot> slots_;
};

}  // namespace far
