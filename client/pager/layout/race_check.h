#pragma once

#include "client/pager/layout/mappings.h"
#include "client/pager/layout/process_registry.h"

namespace far {

/// The shim keeps the calls that it sees apart, and Mappings copes with the usual orders of the
/// rest. This goes through a process's ChangeLog for the pages whose content depends on an order
/// that cannot be known, and gives up on them.
class RaceCheck {
 public:
  RaceCheck(Mappings& mappings, const ProcessRegistry& processes)
      : mappings_(mappings), processes_(processes) {}

  /// Call when no event is under way. Returns false if it must be called again.
  bool settle(Process& process);

 private:
  /// Those whose tables are wrong because `page` is mapped, in one piece with so many pages `below`
  /// it. Gives nothing while an event is under way.
  std::optional<std::vector<Process*>> find_misled(PageNumber page, Pages below) const;
  bool settle_child(Process& child, const ChangeLog& log);
  bool settle_suspect(Process& process, std::size_t index);
  bool give_up_on_mapped(Process& process, PageRange range);

  Mappings& mappings_;
  const ProcessRegistry& processes_;
  /// The children whose forks wait for this check, and then the process itself.
  std::vector<Process*> family_;
  std::size_t probes_left_ = 0;
};

}  // namespace far
