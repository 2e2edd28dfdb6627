#pragma once

#include "client/pager/layout.h"
#include "client/pager/roster.h"

namespace far {

/// Fork advice raises no event, and a fork's event can overtake that of another thread's munmap or
/// mremap. So a child starts with a copy of all its parent's tables, and this asks the kernel what
/// it really got: it drops the pages that the fork wiped, and those where there is no mapping.
class ChildCheck {
 public:
  enum class Outcome : std::uint8_t { done, more_to_do, blocked };

  ChildCheck(Layout& layout, const Roster& roster, Process& child)
      : layout_(layout), roster_(roster), child_(child) {}

  /// Does one round's share. The tables must not be behind.
  Outcome advance();

 private:
  /// Returns false while that, or an event of the parent's that may concern the child, is to come.
  bool drop_wiped();
  bool is_mapped(PageRange range);
  Pages mapped_start_of(PageRange region);
  PageRange hole_at_start_of(PageRange region);

  Layout& layout_;
  const Roster& roster_;
  Process& child_;
  std::size_t probes_ = 0;
  /// Once the kernel has refused a probe, this round's further answers count for nothing.
  Status refusal_;
};

/// The children that have yet to pass the gate of `parent`.
std::vector<Process*> unborn_children_of(const Process& parent, const Roster& roster);

}  // namespace far
