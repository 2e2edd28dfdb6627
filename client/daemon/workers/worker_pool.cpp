#include "client/daemon/workers/worker_pool.h"

#include <fmt/core.h>

#include "base/machine.h"
#include "client/daemon/kernel/quirk_probe.h"
#include "client/store/state_file.h"
#include "client/system/peer_pod.h"

namespace far {
namespace {

/// The host's certificate, pools and --no-encrypt are not for nodes that a user picks.
StoreOptions store_for_tenants(const StoreOptions& hosts) {
  StoreOptions options;
  options.transport = TransportChoice::tcp;
  options.outage_limit = hosts.outage_limit;
  return options;
}

Accounts accounts_for(const PoolOptions& options) {
  // Users may overdraw these twice, and the store's files grow too. The rest is for operators.
  const std::uint64_t state_room = std::filesystem::space(options.state_dir).capacity;
  Limits each = options.user_limits;
  each[Resource::state_bytes] = state_room / 8;
  Limits all;
  all[Resource::state_bytes] = state_room / 4;
  all[Resource::jobs] = std::max<std::uint64_t>(Tables::kMostJobs / 4 * 3, each[Resource::jobs]);
  all[Resource::connections] =
      std::max<std::uint64_t>(Tables::kMostProcesses / 8 * 3, each[Resource::connections]);
  return Accounts(each, all, options.host_limits);
}

}  // namespace

WorkerPool::WorkerPool(const PoolOptions& options)
    : options_(options),
      shared_count_(count_workers(0, options.workers)),
      tenant_count_(count_workers(
          Worker::kFirstTenant, options.users.node_networks.empty() ? 0 : options.tenant_workers)),
      accounts_(accounts_for(options)) {}

std::filesystem::path WorkerPool::directory_of(std::size_t number) const {
  return std::filesystem::path(options_.state_dir) / fmt::format("worker-{}", number);
}

std::size_t WorkerPool::count_workers(std::size_t first, int wanted) const {
  auto count = static_cast<std::size_t>(wanted);
  for (std::size_t index = count; index < Worker::kFirstTenant; ++index) {
    if (std::filesystem::exists(directory_of(first + index))) count = index + 1;
  }
  return count;
}

void WorkerPool::open(const Inheritance& inherited, const Fd& device) {
  for (std::size_t number = 0; number < Worker::kMost; ++number) {
    check_state_format(directory_of(number));
  }
  WorkerOptions own = options_.worker;
  own.ledger = &ledger_;
  own.keys = &keys_;
  own.pager.quirks = probe_kernel_quirks(device);
  own.pager.fair = !options_.no_fairness;
  own.pager.accounts = &accounts_;
  own.pager.available_memory = [] {
    const auto count = machine::number_after("/proc/meminfo", "MemAvailable:", 10);
    return count ? std::optional(kib(*count)) : std::nullopt;
  };
  std::vector<std::future<void>> opened;
  const auto add = [&](std::deque<Worker>& kind, std::size_t number) {
    own.store.state_dir = directory_of(number);
    Worker& worker = kind.emplace_back(number, own, directory_, device);
    opened.push_back(worker.open(inherited));
    by_number_[number] = &worker;
  };
  for (std::size_t index = 0; index < shared_count_; ++index) add(workers_.shared, index);
  own.tenants = &tenants_;
  own.pager.on_host_nodes = false;
  own.encrypts_for_all = own.store.encryption == Encryption::always;
  own.store = store_for_tenants(own.store);
  for (std::size_t index = 0; index < tenant_count_; ++index) {
    add(workers_.tenants, Worker::kFirstTenant + index);
  }
  for (std::future<void>& result : opened) result.get();
}

void WorkerPool::deliver(Caller caller) {
  Worker* worker = nullptr;
  try {
    worker = caller.hello ? &route_hello(caller) : &worker_of(caller.resume.token);
  } catch (const Error& error) {
    return refuse(caller.socket, error.what());
  }
  worker->admit(std::move(caller));
}

Worker& WorkerPool::route_hello(Caller& caller) {
  const std::uint32_t user = caller.user;
  shim::Hello& hello = *caller.hello;
  if (hello.entry != shim::Entry::by_name) {
    const std::optional<std::size_t> number = keys_.find(hello);
    if (!number && hello.entry == shim::Entry::by_key) throw Error("{}", kUnknownKey);
    hello.entry = number ? shim::Entry::by_key : shim::Entry::by_name;
    if (number) return *by_number_.at(*number);
  }
  caller.pod = pod_of_peer(caller.socket.fd());
  pod_names_.learn(caller.pod, caller.socket.fd());
  options_.users.apply({user, caller.pod}, hello);
  name_after_cgroup(hello);
  const OwnNodes nodes = OwnNodes::of(hello);
  if (!nodes.empty()) return workers_.tenants[tenants_.assign(user, nodes)];
  return workers_.shared[directory_.route(user, std::string(hello.job.view()))];
}

Worker& WorkerPool::worker_of(const shim::Token& token) const {
  const auto found = by_number_.find(token[0] % Worker::kMost);
  if (found == by_number_.end()) throw Error("{}", kUnknownProcess);
  return *found->second;
}

}  // namespace far
