#pragma once

#include "client/pager/layout.h"
#include "client/pager/roster.h"

namespace far {

/// The kernel reports the calls of two threads in any order, and does not say whose each was. The
/// shim keeps the calls that it sees apart, and Layout copes with the usual orders of the rest.
/// This finds the pages whose content depends on an order that cannot be known, and gives up on
/// them.
class RaceCheck {
 public:
  RaceCheck(Layout& layout, const Roster& roster) : layout_(layout), roster_(roster) {}

  /// Call before the tables show the discard, unmap or remap. Say if it may have been noted
  /// already.
  void note(Process& process, const UserfaultMessage& event, bool is_retry) const;
  /// A remap may have reached `range` too, on a kernel that does not report its true length.
  static void note_possible_target(Process& process, PageRange range, bool has_pages_there);
  /// Call when no event is under way. Returns false if it must be called again.
  bool settle(Process& process);

 private:
  /// Those whose tables are wrong because `page` is mapped, in one piece with so many pages `below`
  /// it. Gives nothing while an event is under way.
  std::optional<std::vector<Process*>> find_misled(PageNumber page, Pages below) const;
  bool settle_child(Process& child, const ChangeLog& log);
  bool settle_suspect(Process& process, std::size_t index);
  bool give_up_on_mapped(Process& process, PageRange range);

  Layout& layout_;
  const Roster& roster_;
  /// The children whose forks wait for this check, and then the process itself.
  std::vector<Process*> family_;
  std::size_t probes_left_ = 0;
};

}  // namespace far
