#pragma once

#include "client/pager/layout/fork_check.h"

namespace far {

/// Reads a process's messages through its journal, passes its faults on and applies its events.
class EventReader {
 public:
  /// Gives the userfaultfd that had this descriptor number in the last daemon, if it was kept.
  using KeptByNumber = std::function<std::unique_ptr<AddressSpace>(int descriptor)>;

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
  /// Reads and applies them, if the fence allows. Returns whether there was anything new.
  bool catch_up(Process& process);
  /// Opens the fence again once no event is under way. Returns when the next round is due.
  Instant recheck(Process& process);
  /// Tells the shim how things stand, and returns when to look for the end of an event.
  Instant publish(const Process& process) const;
  static bool has_work(const Process& process);
  /// Finishes what the last daemon read, but for a remap whose length is yet to show.
  void replay(Process& process, const KeptByNumber& kept);

 private:
  void apply_journal(Process& process, const KeptByNumber* kept);
  bool measure_remap(Process& process, bool replaying);
  bool read_next_event(Process& process);
  /// Returns false if the message has to wait.
  bool apply(Process& process, const UserfaultMessage& message, const KeptByNumber* kept);
  void note_race(Process& process, const UserfaultMessage& event) const;
  bool on_fork(Process& parent, int descriptor, const KeptByNumber* kept);
  bool answer_request(Process& process);

  LayoutListener& listener_;
  Mappings& mappings_;
  ForkCheck& forks_;
  ProcessRegistry& processes_;
  KernelQuirks quirks_;
  const Instant& now_;
};

}  // namespace far
