#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <future>

#include "base/text.h"
#include "base/unix_socket.h"
#include "base/userfault.h"
#include "cli/control/commands.h"
#include "cli/control/daemon_client.h"
#include "cli/control/node_probe.h"
#include "cli/control/runahead_probe.h"
#include "cli/control/table.h"
#include "cli/host_facts.h"
#include "cli/installation.h"

namespace far::cli {
namespace {

struct Finding {
  /// A note is a limit that does not stand in this user's way.
  enum class Verdict : std::uint8_t { ok, note, failed };

  Verdict verdict = Verdict::ok;
  std::string text;
  std::string cure;
};

using Verdict = Finding::Verdict;

Finding ok(std::string text) { return {Verdict::ok, std::move(text)}; }

Finding check_kernel() {
  const std::string linux_release = "Linux " + host::kernel_release();
  if (Userfault::kernel_is_too_old()) {
    return {Verdict::failed, linux_release + " cannot move pages (UFFDIO_MOVE)",
            "boot Linux 6.8 or later; on Debian 12: apt-get install linux-image-6.12-amd64"};
  }
  if (const Status status = Userfault::probe_unprivileged(); !status.ok()) {
    return {status.code == ENOSYS ? Verdict::failed : Verdict::note,
            fmt::format("cannot ask {} about userfaultfd: {}", linux_release, describe(status)),
            "boot Linux 6.8 or later, built with CONFIG_USERFAULTFD"};
  }
  return ok(linux_release + " has userfaultfd, and can move pages");
}

Finding check_installation() {
  try {
    return ok(shim_path().string());
  } catch (const Error& error) {
    return {Verdict::failed, error.what(), "install far again"};
  }
}

Finding check_privilege() {
  const Status status = Userfault::probe();
  if (status.ok()) return ok("you may start a fard: /dev/userfaultfd gives you fork events");
  return {Verdict::failed, "you cannot start a fard: /dev/userfaultfd: " + describe(status),
          status.is_denial() && ::geteuid() != 0
              ? "use sudo, or the host's fard: an administrator starts it (systemctl start fard) "
                "and admits you (usermod -aG far USER)"
              : "start the container with --device /dev/userfaultfd --cap-add SYS_PTRACE"};
}

Finding check_io_uring(Verdict if_lacking) {
  const Status status = host::probe_io_uring();
  if (status.ok()) return ok("available");
  return {if_lacking, "fard and far-memnode need it for TCP: " + describe(status),
          status.code == ENOMEM
              ? "raise the locked-memory limit: ulimit -l unlimited"
              : "sysctl kernel.io_uring_disabled=0; in a container, use a seccomp profile that "
                "allows io_uring_setup, io_uring_enter and io_uring_register"};
}

Finding check_locked_memory(bool has_rdma) {
  const std::optional<Bytes> limit = host::locked_memory_limit();
  if (!limit) return ok("no limit");
  const std::string text = "limited to " + size_text(limit->count);
  if (!has_rdma) return ok(text + ", which matters only for RDMA");
  return {Verdict::note,
          text + ", so pages may move over TCP: RDMA locks its buffers and every slab",
          "ulimit -l unlimited, or LimitMEMLOCK=infinity in the unit"};
}

/// Only InfiniBand and RoCE devices are channel adapters, which the kernel writes as "1: CA".
bool is_fit(const host::RdmaDevice& device) {
  int type = 0;
  std::ifstream("/sys/class/infiniband/" + device.name + "/node_type") >> type;
  return type == 1;
}

Finding check_rdma(const std::vector<host::RdmaDevice>& devices) {
  if (devices.empty()) return ok("no device, so pages move over TCP");
  const auto first_fit = std::ranges::find_if(devices, is_fit);
  if (first_fit == devices.end()) {
    return {Verdict::note,
            devices.front().name + " is neither InfiniBand nor RoCE, so pages move over TCP",
            "far cannot use iWARP or EFA; if the card can do RoCE too, switch it to that"};
  }
  std::vector<std::string> active;
  for (const host::RdmaDevice& device : devices) {
    if (device.has_active_port && is_fit(device)) active.push_back(device.name);
  }
  if (active.empty()) {
    return {Verdict::note, first_fit->name + " has no active port, so pages move over TCP",
            "see rdma link; check the cable, the interface and, on InfiniBand, the subnet manager"};
  }
  const Status status = Fd::of_call(::open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC)).status();
  if (!status.ok()) {
    return {Verdict::note,
            fmt::format("pages move over TCP: /dev/infiniband/rdma_cm: {}", describe(status)),
            "modprobe rdma_ucm, and install rdma-core; give a container /dev/infiniband"};
  }
  return ok(fmt::format("active: {}", fmt::join(active, ", ")));
}

Finding check_runahead(const std::optional<v1::HostStatus>& host) {
  const char* variable = std::getenv("FAR_RUNAHEAD");
  const std::string choice = lower_case(variable == nullptr ? "" : variable);
  if (!choice.empty() && choice != "auto") {
    return {Verdict::note,
            fmt::format("FAR_RUNAHEAD={} {}", variable,
                        choice == "off" ? "turns it off" : "is neither auto nor off"),
            "unset FAR_RUNAHEAD"};
  }
  const std::string problem = host ? host->runahead_problem() : probe_runahead();
  if (problem.empty()) return ok("fard can fetch what a waiting thread will miss next");
  return {Verdict::note, "programs run without it: " + problem};
}

using Identity = std::optional<TlsIdentity>;

Finding check_certificate(const std::string& folder, Identity& identity) {
  constexpr int kWarningDays = 30;
  try {
    identity = TlsIdentity::load(folder, TlsIdentity::Role::host);
  } catch (const Error& error) {
    return {Verdict::failed, error.what(), "give the folder that far certs --host made"};
  }
  const std::string text =
      fmt::format("host {}, good for {} more days", identity->name, identity->days_left);
  if (identity->days_left >= kWarningDays) return ok(text);
  return {Verdict::note, text, "renew it with far certs --renew, and copy it here"};
}

Finding check_node(const std::string& address, const Identity& identity) {
  try {
    const auto time =
        std::chrono::duration<double, std::micro>(measure_round_trip(address, identity));
    return ok(fmt::format("{} answers a control call in {:.0f} us", address, time.count()));
  } catch (const Error& error) {
    return {Verdict::failed, fmt::format("{} does not answer: {}", address, error.what()),
            "start far-memnode there, and check its --listen address and any firewall between"};
  }
}

/// A node may answer on its control port, and yet be of no use to fard.
Finding check_known_node(const v1::MemoryNodeStatus& node, const Identity& identity) {
  // Most users cannot read the host's key, so they have only fard's word.
  if (node.tls() && !identity) {
    if (node.health() == v1::MemoryNodeStatus::UP) return ok(node.address() + " is up, with TLS");
    return {Verdict::failed,
            fmt::format("to fard, {} is {}: {}", node.address(), state_of(node), node.problem()),
            "check that far-memnode runs there with --tls, and see fard's log"};
  }
  Finding finding = check_node(node.address(), node.tls() ? identity : std::nullopt);
  if (finding.verdict != Verdict::ok || node.health() == v1::MemoryNodeStatus::UP) return finding;
  return {Verdict::failed,
          fmt::format("{} answers, but to fard it is {}: {}", node.address(), state_of(node),
                      node.problem()),
          "let this host reach the node's data ports, and see fard's log"};
}

Finding check_room(const std::string& why_not) {
  if (why_not.empty()) return ok("the nodes can take pages");
  return {Verdict::failed, "no node can take a page: " + why_not,
          "add a node or free some of their memory; or correct --pool, or use far drain --undo"};
}

class Checks {
 public:
  void report(std::string_view subject, const Finding& finding) {
    constexpr std::array kWords{"ok", "note", "FAIL"};
    fmt::print("{:4}  {:13}  {}\n", kWords.at(static_cast<std::size_t>(finding.verdict)), subject,
               shown(finding.text));
    if (!finding.cure.empty()) fmt::print("{:19}  cure: {}\n", "", finding.cure);
    std::fflush(stdout);
    failed_ = failed_ || finding.verdict == Verdict::failed;
  }

  /// All at once, as each silent node takes seconds. Returns how many passed.
  template <typename Nodes, typename Check>
  std::size_t report_nodes(const Nodes& nodes, Check check, const Identity& identity) {
    std::vector<std::future<Finding>> findings;
    for (const auto& node : nodes) {
      findings.push_back(std::async(std::launch::async, check, node, identity));
    }
    std::size_t passed = 0;
    for (std::future<Finding>& awaited : findings) {
      const Finding finding = awaited.get();
      report("node", finding);
      if (finding.verdict == Verdict::ok) ++passed;
    }
    return passed;
  }

  bool failed() const { return failed_; }

 private:
  bool failed_ = false;
};

std::optional<v1::HostStatus> examine_daemon(Checks& checks, const ControlOptions& options) {
  const std::string socket = options.socket_or_default();
  const Status status = UnixSocket::connect(socket, 1).status();
  if (status.is_denial()) {
    checks.report("fard", {Verdict::failed, "you may not open " + socket,
                           "have an administrator add you to its group (usermod -aG far "
                           "USER), and log in again"});
  } else if (!status.ok()) {
    checks.report("fard", {options.socket.empty() ? Verdict::note : Verdict::failed,
                           fmt::format("none answers at {} ({}), so far run starts its own", socket,
                                       describe(status)),
                           "systemctl start fard, or name its socket with --socket or FAR_SOCKET"});
  }
  if (!status.ok()) return std::nullopt;
  try {
    v1::HostStatus host = DaemonClient(socket).status();
    checks.report("fard", ok(fmt::format("{} answers at {}", host.daemon_version(), socket)));
    return host;
  } catch (const Error& error) {
    checks.report("fard", {Verdict::failed, error.what(),
                           "see its log, and restart it; running programs wait for it"});
    return std::nullopt;
  }
}

void examine_pool(Checks& checks, const v1::HostStatus& host, const Identity& identity) {
  if (checks.report_nodes(host.nodes(), check_known_node, identity) > 0) {
    checks.report("room", check_room(host.why_no_room()));
  }
  if (host.nodes().empty()) {
    checks.report("node", {Verdict::failed, "none of fard's --memnode names resolves",
                           "correct the names or their DNS records, and see fard's log"});
  }
  if (host.degraded()) {
    checks.report("replicas", {Verdict::failed, degradation_of(host),
                               "bring back the nodes that are down, or add one"});
  }
}

}  // namespace

int doctor(const ControlOptions& options) {
  Checks checks;
  checks.report("kernel", check_kernel());
  checks.report("library", check_installation());
  const std::optional<v1::HostStatus> host =
      options.memnodes.empty() ? examine_daemon(checks, options) : std::nullopt;

  // The host's fard has privileges and limits of its own.
  const Verdict if_lacking = host ? Verdict::note : Verdict::failed;
  const std::vector<host::RdmaDevice> devices = host::rdma_devices();
  checks.report("permissions", host ? ok("the host's fard admits you") : check_privilege());
  checks.report("io_uring", check_io_uring(if_lacking));
  checks.report("locked memory", check_locked_memory(!devices.empty()));
  checks.report("RDMA", check_rdma(devices));
  checks.report("runahead", check_runahead(host));

  Identity identity;
  if (!options.tls.empty()) {
    checks.report("certificate", check_certificate(options.tls, identity));
  }
  if (checks.report_nodes(options.memnodes, check_node, identity) > 0) {
    checks.report("room", check_room(why_no_room(options, identity)));
  }
  if (host) examine_pool(checks, *host, identity);
  return checks.failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace far::cli
