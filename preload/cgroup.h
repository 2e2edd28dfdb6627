#pragma once

#include <cstdint>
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

 private:
  void follow_moves();

  Fd own_;
  std::size_t path_hash_ = 0;
};

}  // namespace far::shim
