#include "client/daemon/options.h"

#include <unistd.h>

#include "base/flags.h"
#include "base/host_port.h"
#include "base/size.h"
#include "base/text.h"
#include "client/daemon/sharing_flags.h"
#include "client/daemon/user_flags.h"

namespace far {
namespace {

Bytes read_host_budget(const std::string& text) {
  const Bytes size = parse_size(text).value_or(Bytes{});
  if (size >= kLeastShare) return size;
  throw Error("\"{}\" is not a size of at least {}, such as 512M or 16G", text,
              format_size(kLeastShare));
}

}  // namespace

DaemonOptions::DaemonOptions(int argc, const char* const* argv) {
  constexpr int kCoresForEachWorker = 4;
  constexpr int kDay = 86400;
  StoreOptions& store = worker.store;
  workers =
      std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / kCoresForEachWorker, 1, 4);
  host_local = Bytes{static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * kPageSize} / 2;
  int spin_us = 200;
  int outage_seconds = 60;
  int keep_cores_seconds = 600;
  std::string transport = "auto";

  Flags flags("fard",
              "Keeps the hot pages of this host's programs local, and the rest on memory nodes.");
  flags.text({"--socket", "PATH", "Where programs reach it"}, socket);
  flags.text({"--state-dir", "DIR", "Where its tables outlive it; best on tmpfs"}, state_dir);
  flags.list(
      {.name = "--memnode",
       .value = "HOST:PORT",
       .help = "A memory node; may be repeated",
       .required = true},
      [&](const std::string& node) { store.memnodes.push_back(HostPort::parse(node).text()); });
  declare_replicas(flags, store.replicas, Variables::ignored);
  declare_sharing_flags(flags, store);
  flags.choice({"--transport", "", "How pages move"}, transport, {"auto", "rdma", "tcp"});
  flags.choice({"--placement", "", "How a node is picked for a new slab"}, store.placement,
               {"round-robin", "free-space", "two-choices"});
  flags.integer(
      {"--outage-limit", "SECONDS", "How long a page's only node may be away before SIGBUS"},
      outage_seconds, 1, kDay);
  flags.integer(
      {"--keep-cores", "SECONDS", "How long to keep the far pages that a core file lacks"},
      keep_cores_seconds, 0, kDay);
  flags.custom({"--host-local", "SIZE",
                "What jobs with no budget and no cgroup limit share; half the RAM by default"},
               [&](const std::string& text) { host_local = read_host_budget(text); });
  declare_user_flags(flags, *this);
  flags.custom({"--metrics", "HOST:PORT", "Serve /metrics, /healthz and /readyz here"},
               [&](const std::string& text) { metrics = HostPort::parse(text).resolved(); });
  flags.integer({"--workers", "", "How many threads serve faults; each job has one"}, workers, 1,
                Worker::kFirstTenant);
  flags.integer({"--spin-us", "", "How long to poll for a node's answer before sleeping"}, spin_us,
                0, 1'000'000);
  flags.integer({"--ready-fd", "", "Write the socket's path here once serving"}, ready_fd, 0,
                INT32_MAX);
  flags.log_level(log_level);
  flags.parse(argc, argv);

  store.outage_limit = std::chrono::seconds(outage_seconds);
  if (transport != "auto")
    store.transport = transport == "tcp" ? TransportChoice::tcp : TransportChoice::rdma;
  worker.sharing.keep_cores = std::chrono::seconds(keep_cores_seconds);
  worker.spin = std::chrono::microseconds(spin_us);
}

}  // namespace far
