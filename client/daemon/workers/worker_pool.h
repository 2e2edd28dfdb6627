#pragma once

#include <filesystem>
#include <map>

#include "client/daemon/admission/pod_names.h"
#include "client/daemon/admission/user_rules.h"
#include "client/daemon/workers/worker.h"

namespace far {

struct PoolOptions {
  std::string state_dir = "/run/far/state";
  /// The kubelet's folder of logs, or empty.
  std::filesystem::path pod_logs;
  Bytes host_local;
  /// Zero leaves idle pages where they are.
  Percentage idle_stall;
  bool no_fairness = false;
  UserRules users;
  Limits user_limits;
  Limits host_limits;
  int tenant_workers = 16;
  int workers = 1;
  WorkerOptions worker;
};

/// The workers, what they share, and which of them each caller goes to.
class WorkerPool {
 public:
  explicit WorkerPool(const PoolOptions& options);

  /// Starts every worker and waits for it to recover its state. Throws Error.
  void open(const Inheritance& inherited, const Fd& device);
  void deliver(Caller caller);

  /// Any thread may call it. Throws Error if there is none.
  Worker& worker_of(const shim::Token& token) const;
  Workers& workers() { return workers_; }
  Accounts& accounts() { return accounts_; }
  const PodNames& pod_names() const { return pod_names_; }
  const std::map<std::size_t, Worker*>& by_number() const { return by_number_; }
  std::filesystem::path directory_of(std::size_t number) const;

 private:
  /// How many to run, from number `first` on. One that the last daemon had may still have
  /// processes.
  std::size_t count_workers(std::size_t first, int wanted) const;
  Worker& route_hello(Caller& caller);

  const PoolOptions& options_;
  std::size_t shared_count_;
  std::size_t tenant_count_;
  JobDirectory directory_{shared_count_};
  TenantDirectory tenants_{tenant_count_};
  BudgetLedger ledger_{options_.host_local, options_.idle_stall};
  Accounts accounts_;
  JobKeys keys_;
  PodNames pod_names_{options_.pod_logs, std::filesystem::path(options_.state_dir) / "pods"};
  Workers workers_;
  std::map<std::size_t, Worker*> by_number_;
};

}  // namespace far
