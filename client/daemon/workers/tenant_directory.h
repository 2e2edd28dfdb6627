#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "client/daemon/admission/user_rules.h"

namespace far {

/// Which user each tenant worker serves, and on which nodes. A worker has one store, so a set of
/// nodes that a user brings needs a worker of its own; a slow node then holds up nobody else.
class TenantDirectory {
 public:
  static constexpr std::size_t kMostForUser = 4;

  explicit TenantDirectory(std::size_t workers) : entries_(workers) {}

  /// The index of the worker for a Hello, which must be followed by arrived(). Throws Error if none
  /// is free.
  std::size_t assign(std::uint32_t user, const OwnNodes& nodes);
  void arrived(std::size_t index);
  /// The worker has found jobs from before a restart.
  void restore(std::size_t index, std::uint32_t user, const OwnNodes& nodes);
  /// The worker is closing its store. It is free unless a Hello is on the way to it.
  void vacate(std::size_t index);

 private:
  struct Entry {
    std::uint32_t user = 0;
    /// Empty while it is free.
    OwnNodes nodes;
    std::size_t on_the_way = 0;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace far
