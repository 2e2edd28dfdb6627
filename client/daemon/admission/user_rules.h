#pragma once

#include <string>
#include <vector>

#include "base/safeguards.h"
#include "client/daemon/admission/network.h"
#include "client/pager/tables/accounts.h"
#include "proto/shim_messages.h"

namespace far {

/// The nodes that a job asks for in place of the host's.
struct OwnNodes {
  /// Throws Error if they make no sense.
  static OwnNodes of(const shim::Hello& hello);

  bool empty() const { return addresses.empty(); }
  bool operator==(const OwnNodes&) const = default;

  /// Sorted.
  std::vector<std::string> addresses;
  std::size_t replicas = kAutoReplicas;
  Encryption encryption = Encryption::automatic;
};

/// What fard's flags let users ask for.
struct UserRules {
  /// Fills in what the Hello leaves to fard. Throws Error if it asks for more than `owner` may
  /// have.
  void apply(const Owner& owner, shim::Hello& hello) const;

  int highest_priority = shim::kDefaultPriority;
  /// Where fard will connect to a user's own nodes.
  std::vector<Network> node_networks;
};

}  // namespace far
