#pragma once

#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "base/mailbox.h"
#include "client/daemon/admission/admission.h"
#include "client/daemon/reports/snapshot.h"
#include "client/daemon/workers/job_directory.h"
#include "client/daemon/workers/tenant_directory.h"
#include "client/store/node_store.h"

namespace far {

struct WorkerOptions {
  /// Its `state_dir` is the worker's own.
  StoreOptions store;
  Duration spin{};
  /// Shared by all workers.
  BudgetLedger* ledger = nullptr;
  JobKeys* keys = nullptr;
  PagerOptions pager;
  /// Set for a tenant worker, which has a store only while it serves a user on their own nodes.
  TenantDirectory* tenants = nullptr;
  /// fard has --encrypt, which no user may turn off for their own nodes.
  bool encrypts_for_all = false;
};

/// One thread with a pager, a store and connections of its own.
class Worker {
 public:
  /// A process's Token carries its worker's number in its low byte.
  static constexpr std::size_t kMost = 256;
  static constexpr std::size_t kFirstTenant = 128;

  /// What only the worker's own thread may touch.
  struct Parts {
    Parts(std::size_t number, const WorkerOptions& options, const Fd& device);

    Poller poller;
    std::unique_ptr<NodeStore> store;
    Tables tables;
    Pager pager;
    JobBudgets budgets;
    Admission admission;
  };

  Worker(std::size_t number, WorkerOptions options, JobDirectory& directory, const Fd& device);

  /// Opens the state and recovers it, on the worker's thread. The future throws Error.
  std::future<void> open(const Inheritance& inherited);
  /// Starts to serve. Before this the worker reads no event.
  void start();
  void admit(Caller caller);
  /// Ends the thread. With no process left it returns its leases, and says so; otherwise it leaves
  /// everything, descriptors included, for the next daemon.
  bool stop();

  /// Whether so much waits for it that it must be stuck, and should be asked nothing more.
  bool is_swamped() const { return backlog_ > kLongestBacklog; }

  /// Runs `work(Parts&)` on the worker's thread. A vacant tenant gives an empty answer instead.
  template <typename Work>
  auto call(Work work) {
    using Answer = std::invoke_result_t<Work, Parts&>;
    return post(
        [this, work = std::move(work)]() mutable { return parts_ ? work(*parts_) : Answer(); });
  }

 private:
  static constexpr std::size_t kLongestBacklog = 1024;

  template <typename Work>
  std::future<std::invoke_result_t<Work>> post(Work work) {
    std::packaged_task<std::invoke_result_t<Work>()> task(std::move(work));
    auto result = task.get_future();
    ++backlog_;
    calls_.post(std::packaged_task<void()>(std::move(task)));
    return result;
  }

  void open_parts(const Inheritance& inherited);
  /// Takes the nodes from the jobs in its state. Returns false if it has none.
  bool restore_tenant();
  void use_nodes(const OwnNodes& nodes, Duration timeout);
  void admit_tenant(Caller caller);
  bool tenant_has_left() const;
  void vacate();
  void run();
  void serve();
  void dispatch(Duration timeout);
  void run_calls();
  void housekeep(Instant now);

  std::size_t number_;
  WorkerOptions options_;
  JobDirectory& directory_;
  const Fd& device_;
  Mailbox<std::packaged_task<void()>> calls_;
  std::atomic<std::size_t> backlog_ = 0;
  std::unique_ptr<Parts> parts_;
  bool serving_ = false;
  bool stopping_ = false;
  Instant next_housekeeping_;
  std::thread thread_;
};

struct Workers {
  /// On the host's nodes.
  std::deque<Worker> shared;
  std::deque<Worker> tenants;

  std::size_t size() const { return shared.size() + tenants.size(); }
  /// The tenants come after the shared workers.
  Worker& operator[](std::size_t index) {
    return index < shared.size() ? shared[index] : tenants[index - shared.size()];
  }
  /// Asks all from `first` on at once. One that is swamped or late gives an empty answer.
  template <typename Work, typename Answer = std::invoke_result_t<Work, Worker::Parts&>>
  std::vector<Answer> ask_from(std::size_t first, Work work, Duration limit) {
    std::vector<std::future<Answer>> pending;
    for (std::size_t index = first; index < size(); ++index) {
      Worker& worker = (*this)[index];
      pending.push_back(worker.is_swamped() ? std::future<Answer>() : worker.call(work));
    }
    const Instant deadline = Clock::now() + limit;
    std::vector<Answer> answers;
    for (std::future<Answer>& answer : pending) {
      const bool came = answer.valid() && answer.wait_until(deadline) == std::future_status::ready;
      answers.push_back(came ? answer.get() : Answer());
    }
    return answers;
  }
};

/// Removes a worker's state in one step, so that a kill cannot leave a part of it.
void remove_state(const std::filesystem::path& directory);

WorkerSnapshot snapshot_of(Worker::Parts& parts);

/// One for each tenant, with only its jobs. It is empty if that is vacant, or waits for its nodes.
std::vector<WorkerSnapshot> tenant_snapshots(Workers& workers);

}  // namespace far
