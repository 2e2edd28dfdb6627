#pragma once

#include <map>
#include <memory>

#include "client/daemon/kernel/kernel_space.h"
#include "client/daemon/restart/keeper.h"
#include "client/pager/pager.h"

namespace far {

/// Gives the processes from before a restart their descriptors back. They come from the keeper, or
/// else from each process's evictor, which also brings those of its descendants that have none.
class Takeover {
 public:
  Takeover(Poller& poller, Pager& pager) : poller_(poller), pager_(pager) {}

  /// Finishes the last daemon's events, and goes on with the processes that the keeper held.
  void start(const Inheritance& inherited);
  /// Takes what a Resume carried. Returns false if the process must wait for an ancestor's. Throws
  /// Error for wrong descriptors.
  bool on_return(Process& process, std::span<UntrustedFd, UnixSocket::kMostDescriptors> sent);
  /// Forgets the processes that have ended, or have stayed away too long.
  void sweep_absent();

 private:
  void take_back(Process& process, const Userfault* kept, const Inheritance& inherited);
  void finish_gate_event(Process& parent, const Inheritance& inherited);
  void take_held_by(const std::shared_ptr<ProcessFamily>& family, const Process& parent);
  void resume(Process& process, Userfault userfault, SharedMemory channel = {});

  Poller& poller_;
  Pager& pager_;
  /// Processes that have yet to come back, with their userfaultfds where those are at hand.
  std::map<ProcessId, Userfault> absent_;
  Instant started_at_;
};

}  // namespace far
