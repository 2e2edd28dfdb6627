#pragma once

#include <optional>

#include "base/fd.h"
#include "proto/shim_channel.h"
#include "proto/shim_messages.h"

namespace far::shim {

/// Finds the calling thread's cgroup (v2), as its own namespaces show it, and reads its memory
/// figures. It allocates nothing. Once found, the cgroup stays in reach, also after a chroot.
class CgroupWatch {
 public:
  /// Of the nearest cgroup with a limit; all zeros if there is none, and nothing if it cannot tell.
  std::optional<CgroupUse> measure();
  void publish(CgroupReport& report);
  void publish(RoomReport& report);

 private:
  void follow_moves();
  /// Calls `visit(cgroup, limit)` for each cgroup with a limit, the nearest first. Returns false if
  /// one cannot be read, or `visit` does.
  template <typename Visit>
  bool for_each_limit(Visit visit);

  Fd own_;
  std::size_t path_hash_ = 0;
};

}  // namespace far::shim
