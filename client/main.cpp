#include <cstdlib>
#include <set>

#include "base/service.h"
#include "base/systemd_notifier.h"
#include "client/api/api.h"
#include "client/daemon/admission/listener.h"
#include "client/daemon/restart/keeper.h"
#include "client/daemon/restart/lost_processes.h"
#include "client/daemon/workers/worker_pool.h"
#include "client/metrics/daemon_status.h"
#include "client/offload/service.h"
#include "client/options.h"
#include "client/shared/service.h"
#include "client/system/runahead_broker.h"

namespace far {
namespace {

namespace fs = std::filesystem;

Fd open_userfault_device() {
  if (Userfault::kernel_is_too_old()) {
    throw Error("this kernel cannot move pages (UFFDIO_MOVE); far needs Linux 6.8 or later");
  }
  if (const Status status = Userfault::probe(); !status.ok()) {
    throw Error("cannot use /dev/userfaultfd with fork events: {}; run fard as root",
                describe(status));
  }
  return require(Userfault::open_device(), "open /dev/userfaultfd");
}

std::vector<Userfault> unclaimed(const Inheritance& inherited, const WorkerPool& pool) {
  std::set<std::uint64_t> claimed;
  for (const auto& [number, worker] : pool.by_number()) {
    const auto note_processes = [&](Worker::Parts& parts) {
      for (Process* process : parts.pager.processes().all()) {
        claimed.insert({process->record.identity, process->record.gate_identity});
      }
    };
    worker->call(note_processes).get();
  }
  std::vector<Userfault> rest;
  for (const auto& [number, userfault] : inherited.userfaults) {
    if (userfault.is_in_use() && claimed.insert(userfault.identity()).second) {
      rest.push_back(require(userfault.duplicate(), "take over a process"));
    }
  }
  return rest;
}

/// No destructor may run: closing a userfaultfd here would take it from the keeper too.
[[noreturn]] void fail(const std::exception& error) {
  log::error("{}", describe(error));
  std::_Exit(EXIT_FAILURE);
}

[[noreturn]] void serve(const DaemonOptions& options, const Signals& signals, Keeper& keeper,
                        const Fd& device) {
  WorkerPool pool(options);
  Workers& workers = pool.workers();
  std::optional<LostProcesses> lost;
  std::optional<shared::Service> regions;
  offload::Service offloads(pool, options.worker.store.tls);
  try {
    Listener listener(options.socket, options.pod_socket, [&](Caller caller) {
      if (caller.kind == shim::Kind::region_request) return regions->admit(std::move(caller));
      if (caller.kind == shim::Kind::offload_request) return offloads.admit(std::move(caller));
      pool.deliver(std::move(caller));
    });
    pool.open(keeper.inherited(), device);
    DaemonStatus status(workers, pool.pod_names(), options.host_local);
    std::optional<StatusServer> status_server;
    if (options.metrics) status_server.emplace(*options.metrics, status);
    regions.emplace(pool, options.worker.store, options.share_key);
    const api::Api api(options.socket, workers, *regions);
    lost.emplace(unclaimed(keeper.inherited(), pool));
    keeper.finish_takeover();
    for (const auto& [number, worker] : pool.by_number()) worker->start();
    log::info("serving on {}", options.socket);
    announce_ready(options.ready_fd, options.socket);
    const SystemdNotifier notifier(status);

    listener.serve(signals.fd());
    SystemdNotifier::announce_stopping();
    bool idle = true;
    for (const auto& [number, worker] : pool.by_number()) {
      const bool emptied = worker->stop();
      if (emptied) remove_state(pool.directory_of(number));
      idle = idle && emptied;
    }
    if (idle) {
      listener.remove_sockets();
      api.remove_socket();
    } else {
      log::warning("stopping with programs attached; they wait for the next fard on {}",
                   options.state_dir);
    }
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    fail(error);
  }
}

}  // namespace
}  // namespace far

int main(int argc, char** argv) {
  using namespace far;
  const DaemonOptions options(argc, argv);
  log::start("fard", options.log_level);
  name_limits_on_abort("fard");
  try {
    const Signals signals;
    const Fd device = open_userfault_device();
    fs::create_directories(fs::absolute(options.socket).parent_path());
    if (fs::create_directories(options.state_dir))
      fs::permissions(options.state_dir, fs::perms::owner_all);
    start_runahead_broker(options.runahead);
    Keeper keeper(options.state_dir);
    serve(options, signals, keeper, device);
  } catch (const std::exception& error) {
    fail(error);
  }
}
