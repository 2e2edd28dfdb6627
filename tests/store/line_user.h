#pragma once

#include "tests/store/simulated_user.h"

namespace far::testing {

/// Puts pages with lines of 256 bytes.
class LineUser : public SimulatedUser {
 public:
  explicit LineUser(std::size_t nodes, std::size_t replicas = 1, bool sealed = false)
      : SimulatedUser(nodes, replicas) {
    line = Bytes{256};
    if (sealed) options.encryption = Encryption::always;
  }

  Bytes bytes_read() const {
    Bytes total;
    for (const NodeStatus& entry : store->status().nodes) total += entry.read;
    return total;
  }
  std::uint64_t bad_pages() const {
    std::uint64_t total = 0;
    for (const NodeStatus& entry : store->status().nodes) total += entry.bad_pages;
    return total;
  }
};

}  // namespace far::testing
