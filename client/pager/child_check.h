#pragma once

#include "client/pager/layout.h"

namespace far {

/// A fork's event can overtake that of another thread's munmap or mremap, and a raw MADV_DONTFORK
/// raises none. So a child's tables may hold pages where it has no mapping, and a mapping that grew
/// there would show them. This compares a new child's regions with the kernel's, and drops those.
class ChildCheck {
 public:
  enum class Outcome : std::uint8_t { done, more_to_do, blocked };

  ChildCheck(Layout& layout, Process& child) : layout_(layout), child_(child) {}

  /// Does one round's share. The tables must not be behind.
  Outcome advance();

 private:
  bool is_mapped(PageRange range);
  Pages mapped_start_of(PageRange region);
  PageRange hole_at_start_of(PageRange region);

  Layout& layout_;
  Process& child_;
  std::size_t probes_ = 0;
  /// Once the kernel has refused a probe, this round's further answers count for nothing.
  Status refusal_;
};

/// Whether the child of each fork at the gate of `parent` has been checked. `active` has every
/// unchecked process.
bool forks_may_pass(const Process& parent, std::span<Process* const> active);

}  // namespace far
