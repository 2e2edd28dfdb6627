#pragma once

#include <map>
#include <memory>

#include "base/keeper.h"
#include "client/daemon/budgets.h"
#include "client/daemon/job_directory.h"
#include "client/daemon/kernel_space.h"
#include "client/daemon/reservations.h"
#include "client/pager/pager.h"

namespace far {

/// A new connection with its first message, on its way from the listener to a worker.
struct Caller {
  UnixSocket socket;
  std::uint32_t user = 0;
  /// Null for a Resume.
  std::unique_ptr<shim::Hello> hello;
  shim::Resume resume;
  std::array<Fd, UnixSocket::kMostDescriptors> descriptors;
};

/// Sends `reason`, as far as the socket takes it.
void refuse(const UnixSocket& socket, std::string_view reason);

/// A worker's side of the shim's messages: opens jobs, and brings processes to the pager.
class Reception {
 public:
  Reception(Poller& poller, Pager& pager, NodeStore& store, const Fd& device, Budgets& budgets)
      : poller_(poller), pager_(pager), store_(store), device_(device), budgets_(budgets) {}

  /// Finishes the last daemon's events, and goes on with the processes that the keeper held.
  void recover(const Inheritance& inherited);
  /// Forgets the processes from before a restart that have ended, or have stayed away too long.
  /// Returns whether any is still awaited.
  bool sweep_absent();

  /// Call a few times a second while there are jobs. Saves their figures, and keeps their reserves.
  void tend_jobs();

  void admit(Caller caller);
  void on_caller(std::uint32_t number);
  void on_evictor(ProcessId id);

 private:
  /// A connection that holds a job open.
  struct Holder {
    UnixSocket socket;
    Job* job = nullptr;
    /// A reserve that is asked for, and not yet met.
    Pages reserving;
  };

  void take_back(Process& process, const Userfault* kept, const Inheritance& inherited);
  void greet(Caller& caller);
  void resume(Caller& caller);
  std::unique_ptr<KernelSpace> returning_space(const Process& process, Caller& caller);
  void attach(Holder& holder, const shim::Attach& request, Fd descriptor);
  void connect(Process& process, UnixSocket& socket);
  void send_stats(const Holder& holder);
  void reserve(Holder& holder, Bytes size);
  void update_reservations();
  void release(Job& job);

  Poller& poller_;
  Pager& pager_;
  NodeStore& store_;
  const Fd& device_;
  Budgets& budgets_;
  std::map<std::uint32_t, Holder> holders_;
  std::uint32_t next_holder_ = 0;
  /// Processes that have yet to come back, with their userfaultfds where the keeper had them.
  std::map<ProcessId, Userfault> absent_;
  /// Jobs that are kept open for a connection which held them before a restart.
  std::vector<Job*> awaited_;
  Instant recovered_at_;
  Reservations reservations_{pager_.roster(), store_};
};

}  // namespace far
