#pragma once

#include <string>

#include "base/fd.h"
#include "policies/pod.h"

namespace far {

/// Where the peer of an accepted socket runs, by what the kernel says of it. Throws Error.
///
/// This process's pid namespace is the host, and so are the sandboxes that users make in it without
/// privilege. Any other peer is known by its network namespace, which a pod's containers share, or
/// by its pid namespace if it uses the host's network. Of a peer that this process cannot see, the
/// kernel tells only the network namespace, so there the host's network stands for the host.
Pod pod_of_peer(const Fd& socket);

/// The path of its cgroup (v2). Throws Error, also if this process cannot see the peer.
std::string cgroup_of_peer(const Fd& socket);

Result<Fd> pidfd_of_peer(const Fd& socket);

}  // namespace far
