#include <climits>
#include <csignal>

#include "base/flags.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/service.h"
#include "base/systemd_notifier.h"
#include "base/text.h"
#include "base/tls_identity.h"
#include "memnode/control_server.h"
#include "memnode/data_address.h"
#include "memnode/lease_table.h"
#include "memnode/status_source.h"
#include "policies/placement.h"

namespace far::memnode {
namespace {

using std::chrono::seconds;

constexpr int kDaySeconds = 24 * 60 * 60;
/// A link for a worker, and one for each of its movers.
constexpr std::size_t kMostConnectionsInSession = 27;
constexpr Duration kAgingStep = std::chrono::milliseconds(500);
constexpr Duration kDrainStep = std::chrono::milliseconds(20);

struct Options {
  HostPort listen;
  std::string data_address;
  Bytes capacity;
  std::optional<HostPort> metrics;
  std::string tls;
  bool insecure = false;
  std::string backing;
  std::string zone;
  std::string pool{kDefaultPool};
  HostRules hosts;
  Offloader::Options offload;
  int rdma_requests = 64;
  int lease_s = 15 * 60;
  int drain_limit_s = 5 * 60;
  int most_sessions = 1024;
  int spin_us = 1000;
  int ready_fd = -1;
  log::Level log_level = log::Level::info;
};

Options read_options(int argc, char** argv) {
  Options options;
  Flags flags("far-memnode", "Lends this machine's memory to hosts that run fard.");
  flags.custom({.name = "--listen",
                .value = "HOST:PORT",
                .help = "Where hosts reach this node; port 0 picks a free one",
                .required = true},
               [&](const std::string& text) { options.listen = HostPort::parse(text).resolved(); });
  flags.text({"--data-address", "HOST", "Move pages through this address or interface instead"},
             options.data_address);
  flags.size({.name = "--capacity", .help = "The most to lend", .required = true},
             options.capacity);
  flags.custom(
      {"--metrics", "HOST:PORT", "Serve /metrics, /healthz and /readyz here"},
      [&](const std::string& text) { options.metrics = HostPort::parse(text).resolved(); });
  flags.custom({"--tls", "DIR", "This node's certificate; only hosts of its authority are served"},
               [&](const std::string& text) {
                 TlsIdentity::load(text, TlsIdentity::Role::node);
                 options.tls = text;
               });
  flags.boolean({"--insecure", "", "Listen beyond loopback without --tls"}, options.insecure);
  flags.text({"--backing", "FILE", "Keep slabs in this file, not in RAM"}, options.backing);
  flags.text({"--zone", "NAME", "Hosts put a page's replicas in different zones"}, options.zone);
  flags.custom({"--pool", "NAME", "Only hosts that name this pool use the node (default common)"},
               options.pool, parse_label);
  options.hosts.declare(flags);
  options.offload.declare(flags);
  flags.integer({"--rdma-requests", "", "How many may be in flight while hosts compete"},
                options.rdma_requests, 1, 4096);
  flags.integer({"--lease", "SECONDS", "Take back the slabs of a host that is silent for so long"},
                options.lease_s, 1, 365 * kDaySeconds);
  flags.integer({"--drain-limit", "SECONDS", "After SIGTERM, wait so long for hosts to leave"},
                options.drain_limit_s, 0, kDaySeconds);
  flags.integer({"--max-sessions", "", "The most sessions; a host has one for each worker"},
                options.most_sessions, 1, 1 << 16);
  flags.integer({"--spin-us", "", "Poll for so many microseconds before sleeping"}, options.spin_us,
                0, 1'000'000);
  flags.integer({"--ready-fd", "", "Write HOST:PORT to this descriptor once serving"},
                options.ready_fd, 0, INT_MAX);
  flags.log_level(options.log_level);
  flags.parse(argc, argv);
  return options;
}

std::optional<std::string> find_mistake(const Options& options) {
  if (options.capacity < to_bytes(kChunkPages)) {
    return fmt::format("--capacity: {} is too little to lend; give a unit, as in 16G",
                       format_size(options.capacity));
  }
  // Eight bytes for each page. Behind a huge page the kernel keeps a table ready, to split it.
  const Bytes page_tables = options.capacity / 512;
  if (const auto ceiling = machine::memory_ceiling();
      options.backing.empty() && options.capacity > ceiling.size.beyond(page_tables)) {
    return fmt::format(
        "--capacity: {}, with {} of page tables, is more than the {} of {}, so the node would be "
        "killed as it filled, with all its pages; give less, or add --backing FILE",
        format_size(options.capacity), format_size(page_tables), format_size(ceiling.size),
        ceiling.of_cgroup ? "its cgroup's memory limit" : "this machine's memory");
  }
  const Bytes in_use = options.backing.empty() ? options.capacity + page_tables : Bytes{};
  if (const Bytes left = machine::memory_ceiling().size.beyond(in_use);
      options.offload.is_allowed && options.offload.memory > left) {
    return fmt::format(
        "--offload-memory: {} is more than the {} that --capacity leaves, so a loop could get the "
        "node killed; give less of either",
        format_size(options.offload.memory), format_size(left));
  }
  if (const auto name = options.hosts.any_name(); name && options.tls.empty()) {
    return fmt::format(
        R"(without --tls a host is known only by its numeric address, so a rule for "{}" would match nobody)",
        printable(*name));
  }
  const bool has_data_address = !options.data_address.empty();
  const bool data_on_loopback = HostPort{options.data_address}.is_loopback();
  if (data_on_loopback && !options.listen.is_loopback()) {
    return fmt::format("--data-address: {} is on loopback, where other machines cannot reach it",
                       options.data_address);
  }
  if (options.insecure || !options.tls.empty()) return std::nullopt;
  if (has_data_address && !data_on_loopback) {
    return fmt::format(
        "--data-address: {} is beyond loopback; give --tls DIR, or on a network that you trust, "
        "add --insecure",
        options.data_address);
  }
  if (!options.listen.is_loopback()) {
    return fmt::format(
        "--listen: {} is beyond loopback, where anyone could lease memory; give --tls DIR, which "
        "far certs makes, or on a network that you trust, add --insecure",
        options.listen.text());
  }
  if (options.metrics && !options.metrics->is_loopback()) {
    return fmt::format(
        "--metrics: {} is beyond loopback, where anyone could read them; give --tls DIR, or on a "
        "network that you trust, add --insecure",
        options.metrics->text());
  }
  return std::nullopt;
}

DataServers start_data_servers(const Options& options) {
  const std::string& host =
      options.data_address.empty() ? options.listen.host : options.data_address;
  const transport::ServerOptions wanted{.host = host,
                                        .spin = std::chrono::microseconds(options.spin_us),
                                        // A file's pages may serve another host next.
                                        .lends_pages = options.backing.empty(),
                                        .most_connections_per_session = kMostConnectionsInSession};
  DataServers servers{.tcp = transport::make_server(transport::Kind::tcp, wanted)};
  if (!options.backing.empty()) {
    log::info("serving TCP only: the kernel does not let RDMA pin the pages of a file");
    return servers;
  }
  try {
    servers.rdma = transport::make_server(transport::Kind::rdma, wanted);
  } catch (const Error& error) {
    log::info("serving TCP only: {}", error.what());
  }
  return servers;
}

/// Counts steps instead of reading the clock: time for which this node was stopped is not silence
/// on the part of its hosts.
int serve_until_signal(const Signals& signals, const std::function<void(Duration)>& age) {
  for (;;) {
    if (const auto signal = signals.wait_for(kAgingStep)) return *signal;
    age(kAgingStep);
  }
}

void drain(const Signals& signals, LeaseTable& leases, const std::function<void(Duration)>& age,
           seconds limit) {
  leases.start_draining();
  log::info("draining: waiting up to {} s for hosts to move {}; signal again to stop now",
            limit.count(), format_size(leases.state().leased));
  const Instant deadline = Clock::now() + limit;
  while (leases.state().leased.count > 0 && Clock::now() < deadline) {
    if (signals.wait_for(kDrainStep)) return;
    age(kDrainStep);
  }
}

void serve(const Options& options) {
  const Signals signals;
  auto backing = options.backing.empty() ? make_ram_backing()
                                         : make_file_backing(options.backing, options.capacity);
  DataServers servers = start_data_servers(options);
  const NodeFacts facts{.zone = options.zone,
                        .pool = options.pool,
                        .file_backed = !options.backing.empty(),
                        .lease = seconds(options.lease_s),
                        .data_address = options.data_address,
                        .tcp_port = servers.tcp->port()};
  const std::uint16_t rdma_port = servers.rdma ? servers.rdma->port() : 0;
  LeaseTable leases({options.capacity, static_cast<std::size_t>(options.most_sessions), facts.lease,
                     static_cast<std::uint32_t>(options.rdma_requests), options.hosts},
                    std::move(backing), std::move(servers));
  RegionTable regions(leases);
  Offloader offloader(options.offload, leases);
  ControlServer control(options.listen, options.tls, facts, leases, regions, offloader);
  NodeStatusSource status(leases, offloader, options.zone);
  std::optional<StatusServer> status_server;
  if (options.metrics) status_server.emplace(*options.metrics, status);

  const std::string address = HostPort{options.listen.host, control.port()}.text();
  log::info("lending {} on {}; pages move on TCP port {}{}{}", format_size(options.capacity),
            address, facts.tcp_port,
            rdma_port == 0 ? "" : fmt::format(" and RDMA port {}", rdma_port),
            facts.data_address.empty() ? "" : " of " + facts.data_address);
  announce_ready(options.ready_fd, address);
  const SystemdNotifier notifier(status);

  const auto age = [&](Duration elapsed) {
    leases.age(elapsed);
    regions.age(elapsed);
    offloader.age();
  };
  const int signal = serve_until_signal(signals, age);
  SystemdNotifier::announce_stopping();
  if (signal == SIGTERM) {
    control.report_draining();
    drain(signals, leases, age, seconds(options.drain_limit_s));
  }
  if (const Bytes leased = leases.state().leased; leased.count > 0) {
    log::warning("stopping with {} leased: pages with no other replica are lost",
                 format_size(leased));
  }
}

}  // namespace
}  // namespace far::memnode

int main(int argc, char** argv) {
  auto options = far::memnode::read_options(argc, argv);
  far::log::start("far-memnode", options.log_level);
  far::name_limits_on_abort("far-memnode");
  try {
    // An interface may yet come up, so its absence is a failure that a restart can mend.
    if (!options.data_address.empty()) {
      options.data_address = far::memnode::find_data_address(options.data_address);
    }
    if (const auto mistake = far::memnode::find_mistake(options)) {
      far::log::error("{}", *mistake);
      return far::kUsageStatus;
    }
    far::memnode::serve(options);
  } catch (const std::exception& error) {
    far::log::error("{}", far::describe(error));
    return 1;
  }
}
