#pragma once

#include "client/pager/layout/mappings.h"
#include "client/pager/layout/process_registry.h"

namespace far {

/// For an unmap or a remap that is read while a fork is under way. Its thread may fork next, and
/// that child must not be taken for one that raced the call. Returns the Change::witness for that.
std::uint8_t meet_forks(Process& process, const UserfaultMessage& event,
                        const ProcessRegistry& processes);

/// The shim keeps the calls that it sees apart, and Mappings copes with the usual orders of the
/// rest. This goes through a process's ChangeLog for the pages whose content depends on an order
/// that cannot be known, and gives up on them. Call it when no event is under way. Returns false if
/// it must be called again.
bool resolve_races(Process& process, Mappings& mappings, const ProcessRegistry& processes);

}  // namespace far
