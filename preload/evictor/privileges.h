#pragma once

#include <sys/types.h>

#include "base/fd.h"

/// Linux keeps privileges for each thread, and the program can rewrite the evictor's memory. So the
/// evictor must have no more of them than the program. It calls these itself.
namespace far::shim::privileges {

void copy_capabilities_of(pid_t thread);
void keep_capabilities(bool across_change_of_user);

/// Takes on the user, groups and capabilities of the first thread, where no libc passes them on.
class Follower {
 public:
  Follower();
  void follow() const;

 private:
  /// Folders under /proc, which a chroot would hide.
  Fd first_;
  Fd own_;
};

}  // namespace far::shim::privileges
