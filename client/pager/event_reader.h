#pragma once

#include <functional>

#include "client/pager/layout.h"
#include "client/pager/race_check.h"
#include "client/pager/roster.h"

namespace far {

/// Reads a process's messages through its journal, queues its faults and applies its events.
class EventReader {
 public:
  /// Gives the userfaultfd that had this descriptor number in the last daemon, if it was kept.
  using KeptByNumber = std::function<std::unique_ptr<AddressSpace>(int descriptor)>;

  EventReader(Context& context, Roster& roster, Layout& layout, const RaceCheck& races,
              KernelHabits habits)
      : context_(context), roster_(roster), layout_(layout), races_(races), habits_(habits) {}

  /// Call only while no task is posted. Returns whether there was anything new.
  bool catch_up(Process& process);
  /// Finishes what the last daemon read, but for a remap whose length is yet to show.
  void replay(Process& process, const KeptByNumber& kept);

 private:
  void apply_journal(Process& process, const KeptByNumber* kept);
  bool settle_remap(Process& process, bool replaying);
  bool read_ahead(Process& process);
  /// Returns false if the message has to wait.
  bool apply(Process& process, const UserfaultMessage& message, const KeptByNumber* kept);
  void on_fault(Process& process, const UserfaultMessage& message) const;
  bool on_fork(Process& parent, int descriptor, const KeptByNumber* kept);
  bool answer_request(Process& process);

  Context& context_;
  Roster& roster_;
  Layout& layout_;
  const RaceCheck& races_;
  KernelHabits habits_;
};

}  // namespace far
