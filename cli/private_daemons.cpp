#include "cli/private_daemons.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/limit_note.h"
#include "base/log.h"
#include "base/machine.h"
#include "cli/command.h"
#include "cli/installation.h"
#include "cli/private_directory.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr Duration kStartLimit = std::chrono::seconds(60);
constexpr Duration kStopLimit = std::chrono::seconds(5);
/// Stops a fard that dies of the same thing each time from being restarted for ever.
constexpr int kMostRestarts = 10;
constexpr Bytes kLeastCapacity = mib(64);

/// The private daemons to start.
struct DaemonPlan {
  /// Each lacks the flags that only the supervisor can know. With no fard, only nodes start.
  Words fard_command;
  Words node_command;
  int nodes = 0;
  /// Empty where the nodes keep pages in RAM.
  fs::path spill_dir;
  /// Where `far run` would have looked for the host's fard.
  fs::path host_socket;
};

/// Starts the daemons, sends the path of fard's socket over `lifeline`, restarts fard if it is
/// killed, and removes everything once `lifeline` closes.
class DaemonSupervisor {
 public:
  DaemonSupervisor(const DaemonPlan& plan, const UnixSocket& lifeline)
      : plan_(plan), lifeline_(lifeline) {}
  ~DaemonSupervisor() { stop(); }

  void start() {
    process::adopt_orphans();
    Words nodes(plan_.nodes);
    for (std::string& address : nodes) address = start_node();
    const std::string answer =
        fard_command_.empty() ? fmt::to_string(fmt::join(nodes, ",")) : serve_on(nodes);
    // If far has gone by now, watch() sees that at once.
    std::ignore = lifeline_.send(std::as_bytes(std::span(answer)));
  }

  void watch() {
    int restarts = 0;
    while (process::wait_readable({lifeline(), signals_.descriptor()}) != lifeline()) {
      const auto status = collect();
      if (!status || !WIFSIGNALED(*status) || ++restarts > kMostRestarts) continue;
      log::warning("the private fard died ({}); starting another", ::strsignal(WTERMSIG(*status)));
      start_fard();
    }
  }

 private:
  int lifeline() const { return lifeline_.fd().get(); }

  std::string serve_on(const Words& nodes) {
    fard_command_.insert(fard_command_.end(),
                         {"--socket", directory_.socket(), "--state-dir", directory_.state()});
    for (const std::string& node : nodes) {
      fard_command_.insert(fard_command_.end(), {"--memnode", node, "--no-tls-for", node});
    }
    std::string socket = start_fard();
    directory_.announce(plan_.host_socket);
    return socket;
  }

  /// Starts a daemon in a process group of its own, and returns the line that it announces.
  std::string start_daemon(Words command, int orphan_signal, pid_t& pid) {
    auto ready = process::Pipe::open();
    command.insert(command.end(), {"--ready-fd", std::to_string(ready.writer.get())});
    pid = process::fork_child([&] {
      ::setpgid(0, 0);
      process::die_with_parent(orphan_signal);
      process::keep_across_exec(ready.writer);
      signals_.undo();
      // If far runs in a systemd service, its daemons must not speak for that.
      ::unsetenv("NOTIFY_SOCKET");
      require(process::execute(command), "run " + command.front());
      return kOwnFailureStatus;
    });
    ::setpgid(pid, pid);
    groups_.insert(pid);
    ready.writer = {};

    process::wait_readable({ready.reader.get(), lifeline()}, kStartLimit);
    const std::string line = process::read_available(ready.reader);
    if (line.empty()) {
      throw Error("{} did not start{}", fs::path(command[0]).filename().string(),
                  LimitNote::for_any().view());
    }
    return line.substr(0, line.find('\n'));
  }

  std::string start_node() {
    Words command = plan_.node_command;
    if (!plan_.spill_dir.empty()) {
      spill_file_ = plan_.spill_dir / ("far-spill-" + random_name());
      command.insert(command.end(), {"--backing", spill_file_});
    }
    pid_t node = 0;
    std::string address = start_daemon(command, SIGKILL, node);
    remove_spill_file();
    return address;
  }

  /// The node keeps the file open, and its space then comes back however the node ends.
  void remove_spill_file() {
    std::error_code ignored;
    fs::remove(std::exchange(spill_file_, {}), ignored);
  }

  std::string start_fard() {
    start_daemon(fard_command_, SIGTERM, fard_);
    return directory_.share_socket();
  }

  /// Collects all that has ended, and returns fard's status if it is among them.
  std::optional<int> collect() {
    const std::optional<int> status = signals_.collect(fard_);
    if (status) fard_ = 0;
    // The number of a group that has emptied may be given to a stranger.
    std::erase_if(groups_, [](pid_t group) { return ::kill(-group, 0) < 0; });
    return status;
  }

  template <typename Condition>
  void wait_until(Condition condition) {
    const Instant deadline = Clock::now() + kStopLimit;
    for (collect(); !condition() && Clock::now() < deadline; collect()) {
      process::wait_readable({signals_.descriptor()}, deadline - Clock::now());
    }
  }

  /// fard gets time to return its leases. Private nodes hold nothing that anyone still wants.
  void stop() {
    if (fard_ > 0) ::kill(fard_, SIGTERM);
    wait_until([&] { return fard_ == 0; });
    for (const pid_t group : groups_) ::kill(-group, SIGKILL);
    wait_until([] { return !process::has_children(); });
    remove_spill_file();
  }

  const DaemonPlan& plan_;
  const UnixSocket& lifeline_;
  process::SignalTrap signals_;
  PrivateDirectory directory_;
  Words fard_command_ = plan_.fard_command;
  fs::path spill_file_;
  std::set<pid_t> groups_;
  pid_t fard_ = 0;
};

DaemonPlan plan_for(const RunOptions& options) {
  const std::string level(log_level_name(options.log_level));
  DaemonPlan plan;
  plan.host_socket = fs::absolute(options.socket_or_default());
  // A node on a disk serves only TCP, and RDMA would pin buffers in memory that is scarce.
  const bool on_disk_alone = options.memnodes.empty() && !options.spill_dir.empty();
  const std::string transport =
      on_disk_alone && options.transport == "auto" ? "tcp" : options.transport;
  Words& fard = plan.fard_command;
  fard = {daemon_path("fard"), "--log-level", level, "--transport", transport};
  fard.push_back("--replicas=" + replicas_text(options.replicas));
  if (options.outage_limit_s > 0) {
    fard.push_back(fmt::format("--outage-limit={}", options.outage_limit_s));
  }
  if (options.runahead == "off") fard.emplace_back("--runahead=off");
  // A job is served by one worker.
  fard.emplace_back("--workers=1");
  // The job may change its user.
  fard.push_back(fmt::format("--user-priority={}", shim::kHighestPriority));
  for (const std::string& node : options.memnodes) fard.push_back("--memnode=" + node);
  for (const std::string& pool : options.pools) fard.push_back("--pool=" + pool);
  if (!options.tls.empty()) fard.push_back("--tls=" + fs::absolute(options.tls).string());
  if (options.encryption == Encryption::always) fard.emplace_back("--encrypt");
  if (options.encryption == Encryption::never) fard.emplace_back("--no-encrypt");
  if (!options.spill_dir.empty()) plan.spill_dir = fs::absolute(options.spill_dir);
  if (options.memnodes.empty()) {
    plan.nodes = options.replicas == kAutoReplicas ? 1 : static_cast<int>(options.replicas);
  } else if (!plan.spill_dir.empty()) {
    plan.nodes = 1;
  } else {
    return plan;
  }
  const Bytes room = plan.spill_dir.empty() ? machine::memory_ceiling().size
                                            : Bytes{fs::space(plan.spill_dir).capacity};
  Bytes capacity = std::max(room / plan.nodes, kLeastCapacity);
  // A node counts its page tables too, which take 1/512 of its capacity.
  if (plan.spill_dir.empty()) capacity = std::min(capacity, room / 513 * 512);
  plan.node_command = {daemon_path("far-memnode"), "--log-level", level, "--listen", "127.0.0.1:0"};
  plan.node_command.push_back(fmt::format("--capacity={}", capacity.count));
  if (!options.pools.empty()) plan.node_command.push_back("--pool=" + options.pools.front());
  return plan;
}

}  // namespace

PrivateDaemons::PrivateDaemons(const RunOptions& options, Which which) {
  DaemonPlan plan = plan_for(options);
  if (which == Which::nodes) plan.fard_command.clear();
  auto link = process::SocketPair::open();
  supervisor_ = process::fork_child([&] {
    process::detach({link.child.fd().get()}, log_.writer);
    // Under another `far run`, the daemons must not be paged themselves.
    ::unsetenv("LD_PRELOAD");
    PrivateDirectory::remove_abandoned();
    DaemonSupervisor supervisor(plan, link.child);
    supervisor.start();
    supervisor.watch();
    return 0;
  });
  lifeline_ = std::move(link.parent);
}

PrivateDaemons::~PrivateDaemons() {
  lifeline_ = {};
  if (!left_running_) {
    process::wait_for(supervisor_);
    PrivateDirectory::remove_abandoned();
  }
  relay_log();
}

std::string PrivateDaemons::await_socket() const {
  while (process::wait_readable({log().get(), lifeline().get()}) == log().get()) relay_log();
  std::array<char, PATH_MAX> path{};
  auto received = lifeline_.receive(std::as_writable_bytes(std::span(path)));
  if (!received.ok() || received->size == 0) throw Error("the command was not started");
  return {path.data(), received->size};
}

void PrivateDaemons::relay_log() const {
  const std::string text = process::read_available(log());
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace far::cli
