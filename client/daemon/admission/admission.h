#pragma once

#include <map>
#include <memory>

#include "client/daemon/admission/job_keys.h"
#include "client/daemon/budgets/job_budgets.h"
#include "client/daemon/budgets/reservations.h"
#include "client/daemon/kernel/kernel_space.h"
#include "client/daemon/reports/health_monitor.h"
#include "client/daemon/restart/takeover.h"
#include "client/pager/pager.h"

namespace far {

/// A new connection with its first message, on its way from the listener to a worker.
struct Caller {
  /// A Resume is still in it, with its descriptors.
  UntrustedSocket socket;
  std::uint32_t user = 0;
  /// Found out only for a Hello that goes by name.
  Pod pod = Pod::host;
  /// Null for a Resume.
  std::unique_ptr<shim::Hello> hello;
  shim::Resume resume;
  /// Of its first message. A request about a region or for offload is still in the socket.
  shim::Kind kind = shim::Kind::resume;
  /// It came through the socket that is open to all.
  bool is_stranger = false;
  /// The listener counts the callers that are on their way by the copies of this.
  std::shared_ptr<const void> ticket;
};

inline constexpr std::string_view kUnknownProcess =
    "fard has no record of this process; was its --state-dir emptied or changed?";

/// Sends `reason`, as far as the socket takes it, and takes no more from that connection.
void refuse(const UntrustedSocket& socket, std::string_view reason);

/// A worker's side of the shim's messages: opens jobs, and brings processes to the pager.
class Admission {
 public:
  Admission(Poller& poller, Pager& pager, NodeStore& store, const Fd& device, JobBudgets& budgets,
            JobKeys& keys, std::size_t worker)
      : poller_(poller),
        pager_(pager),
        store_(store),
        device_(device),
        budgets_(budgets),
        keys_(keys),
        worker_(worker) {}

  /// Finishes the last daemon's events, and goes on with the processes that the keeper held.
  void recover(const Inheritance& inherited);
  /// Forgets the processes from before a restart that have ended, or have stayed away too long.
  void sweep_absent() { takeover_.sweep_absent(); }

  /// Call a few times a second while there are jobs. Saves their figures, reviews their health, and
  /// keeps their reserves.
  void tend_jobs();

  void admit(Caller caller);
  void on_caller(std::uint32_t number);
  void on_evictor(ProcessId id);

 private:
  /// A connection that holds a job open.
  struct JobHolder {
    JobHolder(UntrustedSocket its_socket, Job& its_job)
        : socket(std::move(its_socket)), job(&its_job), bill(job->quota.account) {
      bill.set(Resource::connections, 1);
    }

    UntrustedSocket socket;
    Job* job;
    Bill bill;
    /// A reserve that is asked for, and not yet met.
    Pages reserving;
    /// It started the job's trace, which ends with it.
    bool traces = false;
    /// It came by the job's key, or may have been inherited, so it may only attach.
    bool is_guest = false;
  };

  void greet(Caller& caller);
  void resume(Caller& caller);
  void attach(JobHolder& holder, const shim::Attach& request, UntrustedFd& descriptor);
  void connect(Process& process, UntrustedSocket& socket);
  /// Returns false if `packet` is no question that the holder may ask.
  bool answer(JobHolder& holder, std::span<const std::byte> packet);
  void send_stats(const JobHolder& holder);
  void send_trace(JobHolder& holder, const shim::AskTrace& ask);
  void reserve(JobHolder& holder, Bytes size);
  void update_reservations();
  void release(Job& job);

  Poller& poller_;
  Pager& pager_;
  NodeStore& store_;
  const Fd& device_;
  JobBudgets& budgets_;
  JobKeys& keys_;
  std::size_t worker_;
  std::map<std::uint32_t, JobHolder> holders_;
  std::uint32_t next_holder_ = 0;
  /// By user.
  std::map<std::uint32_t, KernelSpace::Ban> bans_;
  Takeover takeover_{poller_, pager_};
  /// Jobs that are kept open for a connection which held them before a restart.
  std::vector<Job*> awaited_;
  Instant recovered_at_;
  HealthMonitor health_{pager_, store_};
  Reservations reservations_{pager_, store_};
};

}  // namespace far
