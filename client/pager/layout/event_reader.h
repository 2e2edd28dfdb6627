#pragma once

#include "client/pager/layout/fork_check.h"

namespace far {

/// Reads a process's messages through its journal, passes its faults on and applies its events.
class EventReader {
 public:
  /// Gives the child of a fork event that an earlier daemon read, if its userfaultfd was kept.
  using KeptChild = std::function<std::unique_ptr<AddressSpace>(const UserfaultMessage& fork)>;

  EventReader(LayoutListener& listener, Mappings& mappings, ForkCheck& forks,
              ProcessRegistry& processes, KernelQuirks quirks, const Instant& now)
      : listener_(listener),
        mappings_(mappings),
        forks_(forks),
        processes_(processes),
        quirks_(quirks),
        now_(now) {}

  /// There may be unread messages.
  static void on_readable(Process& process);
  static bool is_readable(const Process& process);
  /// Whether it has something to do that waits for the movers' copies.
  static bool awaits_copies(const Process& process);
  /// Reads and applies them, if the fence allows. Returns whether there was anything new.
  bool catch_up(Process& process);
  /// Opens the fence again once no event is under way. Returns when the next round is due.
  Instant recheck(Process& process);
  /// Tells the shim how things stand, and returns when to look for the end of an event.
  Instant publish(const Process& process) const;
  static bool has_work(const Process& process);
  /// Finishes what the last daemon read, but for what waits for a task or a remap's length.
  void replay(Process& process, const KeptChild& kept);

 private:
  bool read(Process& process);
  void apply_journal(Process& process, bool replaying);
  bool measure_remap(Process& process, bool replaying);
  bool read_next_event(Process& process);
  /// Returns false if the message has to wait.
  bool apply(Process& process, const UserfaultMessage& message, bool replaying);
  void note_race(Process& process, const UserfaultMessage& event) const;
  bool on_fork(Process& parent, bool replaying);
  bool answer_request(Process& process);
  bool take_findings(Process& process);

  LayoutListener& listener_;
  Mappings& mappings_;
  ForkCheck& forks_;
  ProcessRegistry& processes_;
  KernelQuirks quirks_;
  const Instant& now_;
};

}  // namespace far
