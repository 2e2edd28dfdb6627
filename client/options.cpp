#include "client/options.h"

#include <unistd.h>

#include "base/flags.h"
#include "base/size.h"
#include "base/text.h"
#include "base/tls_identity.h"
#include "base/words.h"
#include "proto/share_key.h"

namespace far {
namespace {

constexpr const char* kKeyFolder = "/var/lib/far";

std::string read_plain_node(const std::string& text) {
  const HostPort address = HostPort::parse(text);
  if (!address.is_loopback()) {
    throw Error("{} is not a loopback address, such as 127.0.0.1:7470", address.text());
  }
  return address.text();
}

Priority read_reserved_priority(const std::string& text) {
  const Priority priority = parse_priority(text);
  if (priority <= Priority{}) throw Error("give one above the default of {}", Priority{}.level);
  return priority;
}

void declare_sharing_flags(Flags& flags, StoreOptions& store) {
  flags.custom({"--tls", "DIR", "This host's certificate; only nodes of its authority are used"},
               [&](const std::string& text) {
                 TlsIdentity::load(text, TlsIdentity::Role::host);
                 store.tls = std::filesystem::absolute(text);
               });
  flags.list({"--no-tls-for", "HOST:PORT", "A --memnode on loopback that has no TLS"},
             store.plain_memnodes, read_plain_node);
  declare_encryption(flags, store.encryption, EnvironmentUse::ignored);
  flags.list({"--pool", "NAME", "Use the nodes of this pool; may be repeated (default common)"},
             store.pools, parse_label);
  flags.custom({"--reserved-pool", "NAME", "Keep the nodes of this pool for high-priority jobs"},
               store.reserved_pool, parse_label);
  flags.custom(
      {"--reserved-priority", "N", "The lowest priority that uses the reserved pool (default 6)"},
      store.reserved_priority, read_reserved_priority);
}

Bytes read_size(const std::string& text, Bytes least, Bytes most = to_bytes(kUserSpace.size())) {
  const Bytes size = parse_size(text).value_or(Bytes{});
  if (size >= least && size <= most) return size;
  throw Error("\"{}\" is not a size of at least {}, such as 512M or 16G", text, format_size(least));
}

std::uint64_t read_count(std::string_view text) {
  if (const std::uint32_t count = parse_number<std::uint32_t>(text).value_or(0)) return count;
  throw Error("\"{}\" is not a whole number from 1 to {}", text, UINT32_MAX);
}

void declare_limits(Flags& flags, Limits& user, Limits& host) {
  const auto count = [&](const char* name, std::string_view what, Resource resource,
                         std::uint64_t usual) {
    user[resource] = usual;
    flags.custom({name, "N", fmt::format("The most {} for each user (default {})", what, usual)},
                 user[resource], read_count);
  };
  count("--user-connections", "processes and connections", Resource::connections, 2048);
  count("--user-jobs", "jobs", Resource::jobs, 1024);
  count("--user-regions", "regions", Resource::regions, 1U << 20U);

  std::uint64_t& tables = user[Resource::table_bytes];
  tables = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * kPageSize / 8;
  flags.custom(
      {"--user-tables", "SIZE", "The most tables for each user; an eighth of the RAM by default"},
      [&tables](const std::string& text) { tables = read_size(text, mib(1)).count; });

  std::uint64_t& caches = user[Resource::line_cache_pages];
  caches = tables / kPageSize * 2;
  flags.custom(
      {"--user-lines", "SIZE",
       "The most short lines cached for each user; a quarter of the RAM by default"},
      [&caches](const std::string& text) { caches = to_pages(read_size(text, mib(1))).count; });

  const auto remote = [&](const char* name, const char* help, Limits& limits) {
    flags.custom({name, "SIZE", help}, [&limits](const std::string& text) {
      limits[Resource::remote_pages] = limits[Resource::reserved_pages] =
          to_pages(read_size(text, mib(8))).count;
    });
  };
  remote("--user-remote", "The most that each user may have on the nodes", user);
  remote("--host-remote", "The most that all jobs together may have on the nodes", host);
}

void declare_user_flags(Flags& flags, DaemonOptions& options) {
  flags.percentage({"--idle-stall", "", "Send idle pages away while a job stalls less than this"},
                   options.idle_stall, shim::kMostStall);
  flags.boolean({"--no-fairness", "", "Serve jobs as they ask, whatever their priority"},
                options.no_fairness);
  flags.integer({"--user-priority", "", "The highest priority for a user who is not root"},
                options.users.highest_priority, 0, shim::kHighestPriority);
  flags.list(
      {"--user-nodes", "NETWORK", "Where users may have nodes of their own; may be repeated"},
      options.users.node_networks, Network::parse);
  flags.integer({"--user-workers", "", "How many sets of users' own nodes to serve at once"},
                options.tenant_workers, 1, Worker::kMost - Worker::kFirstTenant);
  declare_limits(flags, options.user_limits, options.host_limits);
}

void declare_pod_flags(Flags& flags, DaemonOptions& options) {
  flags.custom({"--pod-logs", "DIR", "The kubelet's /var/log/pods, to name pods in the metrics"},
               [&](const std::string& text) {
                 std::error_code problem;
                 const std::filesystem::directory_iterator listing(text, problem);
                 if (problem) throw Error("cannot list {}: {}", text, problem.message());
                 options.pod_logs = std::filesystem::absolute(text);
               });
  flags.boolean({"--pod-socket", "", "Admit every user of a pod that mounts SOCKET.pods/open"},
                options.pod_socket);
}

}  // namespace

DaemonOptions::DaemonOptions(int argc, const char* const* argv) {
  constexpr int kCoresForEachWorker = 4;
  constexpr int kDay = 86400;
  StoreOptions& store = worker.store;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  workers = std::clamp(cores / kCoresForEachWorker, 1, 4);
  // With fewer cores, a mover would only take the program's.
  int movers = cores < kCoresForEachWorker ? 0 : std::clamp(cores / 8, 2, 4);
  host_local = Bytes{static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * kPageSize} / 2;
  int spin_us = 200;
  int outage_seconds = 60;
  int keep_cores_seconds = 600;
  std::string transport = "auto";
  std::string runahead_choice = "auto";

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
  declare_replicas(flags, store.replicas, EnvironmentUse::ignored);
  declare_sharing_flags(flags, store);
  flags.text({"--share-key", "FILE",
              fmt::format("The key of shared regions (default: {} in the --tls folder, or in {})",
                          shared::ShareKey::kFile, kKeyFolder)},
             share_key);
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
               [&](const std::string& text) {
                 host_local = read_size(text, kLeastShare, Bytes{UINT64_MAX});
               });
  declare_user_flags(flags, *this);
  declare_pod_flags(flags, *this);
  flags.custom({"--metrics", "HOST:PORT", "Serve /metrics, /healthz and /readyz here"},
               [&](const std::string& text) { metrics = HostPort::parse(text).resolved(); });
  flags.integer({"--workers", "", "How many threads serve faults; each job has one"}, workers, 1,
                Worker::kFirstTenant);
  flags.integer({"--movers", "", "How many more threads move pages for each worker"}, movers, 0,
                Movers::kMost);
  flags.integer({"--spin-us", "", "How long to poll for a node's answer before sleeping"}, spin_us,
                0, 1'000'000);
  flags.choice({"--runahead", "", "Fetch what a waiting thread will miss next"}, runahead_choice,
               {"auto", "off"});
  flags.integer({"--ready-fd", "", "Write the socket's path here once serving"}, ready_fd, 0,
                INT32_MAX);
  flags.log_level(log_level);
  flags.parse(argc, argv);

  if (share_key.empty()) {
    const std::filesystem::path with_certificate = store.tls / shared::ShareKey::kFile;
    share_key = !store.tls.empty() && std::filesystem::exists(with_certificate)
                    ? with_certificate
                    : std::filesystem::path(kKeyFolder) / shared::ShareKey::kFile;
  }
  runahead = runahead_choice == "auto";
  store.outage_limit = std::chrono::seconds(outage_seconds);
  if (transport != "auto")
    store.transport = transport == "tcp" ? TransportChoice::tcp : TransportChoice::rdma;
  worker.pager.keep_cores = std::chrono::seconds(keep_cores_seconds);
  store.movers = static_cast<std::size_t>(movers);
  worker.spin = store.mover_spin = std::chrono::microseconds(spin_us);
}

}  // namespace far
