#pragma once

#include <functional>
#include <future>
#include <thread>

#include "base/mailbox.h"
#include "client/daemon/reception.h"
#include "client/store/node_store.h"

namespace far {

struct WorkerOptions {
  /// Its `state_dir` is the worker's own.
  StoreOptions store;
  Duration spin{};
  /// Shared by all workers.
  BudgetLedger* ledger = nullptr;
};

/// One thread with a pager, a store and connections of its own.
class Worker {
 public:
  /// A process's Token carries its worker's number in its low byte.
  static constexpr std::size_t kMost = 256;

  /// What only the worker's own thread may touch.
  struct Parts {
    Parts(std::size_t number, const WorkerOptions& options, const Fd& device);

    Poller poller;
    std::unique_ptr<NodeStore> store;
    Tables tables;
    Pager pager;
    Budgets budgets;
    Reception reception;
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

  /// Runs `work(Parts&)` on the worker's thread.
  template <typename Work>
  auto call(Work work) {
    std::packaged_task<std::invoke_result_t<Work, Parts&>()> task(
        [this, work = std::move(work)]() mutable { return work(*parts_); });
    auto result = task.get_future();
    errands_.post(std::packaged_task<void()>(std::move(task)));
    return result;
  }

 private:
  void run();
  void serve();
  void dispatch(Duration patience);
  void run_errands();
  void housekeep(Instant now);

  std::size_t number_;
  WorkerOptions options_;
  JobDirectory& directory_;
  const Fd& device_;
  Mailbox<std::packaged_task<void()>> errands_;
  std::unique_ptr<Parts> parts_;
  bool serving_ = false;
  bool stopping_ = false;
  Instant next_housekeeping_;
  std::thread thread_;
};

}  // namespace far
