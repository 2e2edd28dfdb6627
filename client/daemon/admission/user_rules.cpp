#include "client/daemon/admission/user_rules.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"

namespace far {

OwnNodes OwnNodes::of(const shim::Hello& hello) {
  OwnNodes nodes;
  for (std::string_view rest = hello.own_nodes.view(); !rest.empty();) {
    const std::string_view first = rest.substr(0, rest.find(','));
    nodes.addresses.push_back(HostPort::parse(first).text());
    rest.remove_prefix(std::min(rest.size(), first.size() + 1));
  }
  if (nodes.empty()) return nodes;
  std::ranges::sort(nodes.addresses);
  if (std::ranges::adjacent_find(nodes.addresses) != nodes.addresses.end()) {
    throw Error("a node is named twice");
  }
  nodes.replicas = hello.own_replicas;
  if (nodes.replicas > kMostReplicas) {
    throw Error("{} is not a number of replicas from 1 to {}", nodes.replicas, kMostReplicas);
  }
  if (hello.own_encryption > static_cast<std::uint16_t>(Encryption::never)) {
    throw Error("{} is not a kind of encryption", hello.own_encryption);
  }
  nodes.encryption = static_cast<Encryption>(hello.own_encryption);
  return nodes;
}

void UserRules::apply(const Owner& owner, shim::Hello& hello) const {
  const std::uint32_t highest = owner.is_operator() ? shim::kHighestPriority : highest_priority;
  if (hello.priority == shim::kUnsetPriority) {
    hello.priority = std::min(shim::kDefaultPriority, highest);
  }
  if (hello.priority > highest) {
    throw Error(
        "priority {} is above {}, the highest for user {}{}; fard --user-priority sets that",
        hello.priority, highest, owner.user, owner.pod == Pod::host ? "" : " in a container");
  }
  for (const std::string& address : OwnNodes::of(hello).addresses) {
    const std::string host = HostPort::parse(address).host;
    const auto allows = [&](const Network& network) { return network.contains(host); };
    if (std::ranges::any_of(node_networks, allows)) continue;
    throw Error(
        "the host's fard may not use a user's node at {}; use sudo, or have an administrator "
        "start it with --user-nodes {}",
        printable(address), printable(host));
  }
}

}  // namespace far
