#pragma once

#include <filesystem>
#include <map>

#include "client/daemon/options.h"

namespace far {

/// The workers, what they share, and which of them each caller goes to.
class Crew {
 public:
  explicit Crew(const DaemonOptions& options);

  /// Starts every worker and waits for it to recover its state. Throws Error.
  void open(const Inheritance& inherited, const Fd& device);
  void deliver(Caller caller);

  Workers& workers() { return workers_; }
  const std::map<std::size_t, Worker*>& by_number() const { return by_number_; }
  std::filesystem::path directory_of(std::size_t number) const;

 private:
  /// How many to run, from number `first` on. One that the last daemon had may still have
  /// processes.
  std::size_t count_workers(std::size_t first, int wanted) const;
  Worker& route_hello(Caller& caller);
  Worker& route(const shim::Resume& resume);

  const DaemonOptions& options_;
  std::size_t shared_count_;
  std::size_t tenant_count_;
  JobDirectory directory_{shared_count_};
  Tenancies tenancies_{tenant_count_};
  BudgetLedger ledger_{options_.host_local, options_.idle_stall_share};
  Accounts accounts_;
  JobKeys keys_;
  Workers workers_;
  std::map<std::size_t, Worker*> by_number_;
};

}  // namespace far
