#pragma once

#include "base/userfault.h"

namespace far::shim {

/// The files with which fard makes a process's forks safe, whatever call makes them. The evictor
/// keeps them open, and brings them to each new daemon.
struct ForkGuard {
  /// Makes a new gate on the pages above `identity`. If it fails, any old gate still works.
  Status open_gate(const Fd& device, PageNumber identity);
  /// Maps an io_uring, in place of the one that this process inherited. Returns false where the
  /// process may not have one.
  bool map_ring();
  /// A mapping keeps a ring's registered files open, and every fork inherits it.
  Status take_holder(Fd socket);

  /// A fork waits for fard to read this one's event, once the child has been checked.
  Userfault gate;
  /// It shows the fork advice, also after a chroot. Invalid where there is no /proc.
  Fd smaps;
  /// A socket in which fard leaves the userfaultfds of the descendants that have no evictor.
  Fd holder;
  /// Open until it has the holder.
  Fd ring;
};

}  // namespace far::shim
