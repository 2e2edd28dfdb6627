#pragma once

#include "client/pager/layout/mappings.h"
#include "client/pager/layout/process_registry.h"

namespace far {

/// Fork advice raises no event, and a fork's event can overtake that of another thread's munmap or
/// mremap. So a child starts with a copy of all its parent's tables, and this asks the kernel what
/// it really got: it drops the pages that the fork wiped, and those where there is no mapping.
/// Until then the fork waits at its parent's gate.
class ForkCheck {
 public:
  ForkCheck(Mappings& mappings, ProcessRegistry& processes, const Instant& now)
      : mappings_(mappings), processes_(processes), now_(now) {}

  Process& add_child(const Process& parent, std::unique_ptr<AddressSpace> space);
  static void on_fork_at_gate(Process& parent);

  // Each does one round's share, and returns when the next is due.
  Instant check(Process& child);
  Instant open_gate(Process& parent);
  static bool has_work(const Process& process);

 private:
  /// When to ask again, while the parent's advice, or an event of its own, is yet to come.
  std::optional<Instant> wait_for(const Process* parent, Process& child) const;
  void drop_wiped(Process& child, bool has_parent);

  Mappings& mappings_;
  ProcessRegistry& processes_;
  const Instant& now_;
};

}  // namespace far
