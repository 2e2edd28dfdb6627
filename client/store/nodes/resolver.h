#pragma once

#include <vector>

#include "base/host_port.h"

namespace far {

/// Every address of the family that the system prefers for this name, so that a host with both
/// IPv4 and IPv6 appears once. May block. Throws Error.
std::vector<HostPort> resolve_all(const HostPort& name);

}  // namespace far
