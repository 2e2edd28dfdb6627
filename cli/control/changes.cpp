#include <thread>

#include "base/clock.h"
#include "cli/control/commands.h"
#include "cli/control/daemon_search.h"
#include "cli/control/table.h"

namespace far::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPollPeriod = 100ms;
constexpr Duration kLinePeriod = 2s;
constexpr std::chrono::seconds kLongestStandstill = 60s;
/// Room is lacking for a moment whenever another node reconnects, or is late with an answer.
constexpr Duration kLongestLackOfRoom = 10s;

/// Shows on standard error how much is left: in place on a terminal, and otherwise now and then.
class ProgressLine {
 public:
  explicit ProgressLine(std::string_view action) : action_(shown(action)) {}
  ProgressLine(ProgressLine&&) = delete;
  ~ProgressLine() {
    if (in_place_) std::fputs(kErase, stderr);
  }

  void show(std::uint64_t left) {
    most_ = std::max(most_, left);
    if (most_ == 0 || (!in_place_ && Clock::now() < next_line_)) return;
    next_line_ = Clock::now() + kLinePeriod;
    fmt::print(stderr, "{}{}: {} of {} left ({}% done){}", in_place_ ? kErase : "", action_,
               size_text(left), size_text(most_), (most_ - left) * 100 / most_,
               in_place_ ? "" : "\n");
  }

 private:
  static constexpr const char* kErase = "\r\033[K";

  std::string action_;
  bool in_place_ = ::isatty(STDERR_FILENO) == 1;
  std::uint64_t most_ = 0;
  Instant next_line_;
};

/// How many bytes are still to move; nothing once the work is done.
using Remainder = std::optional<std::uint64_t>;

/// fard does the work, and goes on with it if this program ends or fard restarts.
void follow(const DaemonClient& daemon, const std::string& action,
            const std::function<Remainder(const v1::HostStatus&)>& measure) {
  ProgressLine progress(action);
  Remainder last;
  for (Instant moved = Clock::now();; std::this_thread::sleep_for(kPollPeriod)) {
    const bool gives_up = Clock::now() - moved > kLongestStandstill;
    try {
      const Remainder left = measure(daemon.status());
      if (!left) return;
      progress.show(*left);
      if (std::exchange(last, left) != left) {
        moved = Clock::now();
      } else if (gives_up) {
        throw Error(
            "{}: {} is left, and nothing has moved for {} s; fard keeps trying. See far status",
            action, size_text(*left), kLongestStandstill.count());
      }
    } catch (const Unreachable&) {
      if (gives_up) throw;
    }
  }
}

/// Also keeps `held_up` up to date.
Remainder left_to_recall(const v1::HostStatus& host, const std::string& id, Bytes& held_up) {
  const auto job = std::ranges::find(host.jobs(), id, &v1::JobStatus::id);
  if (job == host.jobs().end()) throw Error("job {} ended before its pages were home", id);
  if (!job->recall_failure().empty()) throw Error("job {}: {}", id, job->recall_failure());
  held_up = Bytes{job->held_up_bytes()};
  if (!job->recalled()) throw Error("job {} was given a budget, which ended the recall", id);
  return job->home() ? Remainder{} : job->remote_bytes();
}

/// `had_room` is when the other nodes last had room, and is kept up to date.
Remainder left_to_drain(const v1::HostStatus& host, const std::string& name, Instant& had_room) {
  using Node = v1::MemoryNodeStatus;
  Remainder left;
  bool has_room = true;
  for (const Node& node : host.nodes()) {
    if ((node.address() != name && node.name() != name) || node.drain() == Node::DONE) continue;
    has_room = has_room && node.drain() != Node::REFUSED;
    if (!has_room && Clock::now() - had_room > kLongestLackOfRoom) {
      throw Error("the drain of {} waits: {}", node.address(), node.problem());
    }
    if (node.drain() == Node::NONE && node.health() == Node::UP) {
      throw Error("the drain of {} has ended: it was undone, or the node restarted",
                  node.address());
    }
    left = left.value_or(0) + node.used_bytes();
  }
  if (has_room) had_room = Clock::now();
  return left;
}

/// gRPC would refuse it in words that name nothing.
const std::string& checked_name(const std::string& name) {
  if (name.size() <= shim::kLongestName) return name;
  throw Error("a name may be up to {} bytes; far status lists them", shim::kLongestName);
}

}  // namespace

int set(const ControlOptions& options) {
  const DaemonClient daemon = daemon_of_job(options);
  v1::SetBudgetRequest request;
  request.set_job(checked_name(options.job));
  const auto local = options.local.value_or(AutomaticBudget{});
  if (const auto* size = std::get_if<Bytes>(&local)) {
    request.set_local_bytes(size->count);
  } else if (const auto* share = std::get_if<Percentage>(&local)) {
    request.set_local_percent(share->fraction() * 100);
  } else {
    request.set_max_stall_percent(options.max_stall.fraction() * 100);
  }
  const v1::JobStatus job = daemon.call(&Api::SetBudget, request);
  fmt::print("job {} may keep {} local\n", shown(title_of(job)),
             size_text(job.local_budget_bytes()));
  if (job.max_stall_percent() > 0) {
    fmt::print("that changes by itself, to the least with which it stalls for {:g}% of its time\n",
               job.max_stall_percent());
  } else if (job.automatic_budget()) {
    fmt::print("that changes by itself, with the room in its cgroup or on the host\n");
  }
  for (const v1::SectionStatus& section : job.sections()) {
    if (section.size_bytes() == 0) continue;
    fmt::print("section {} has {}\n", shown(section.name()), size_text(section.size_bytes()));
  }
  return 0;
}

int recall(const ControlOptions& options) {
  const DaemonClient daemon = daemon_of_job(options);
  v1::RecallRequest request;
  request.set_job(checked_name(options.job));
  const v1::JobStatus job = daemon.call(&Api::Recall, request);
  Bytes held_up;
  follow(daemon, "recalling " + title_of(job),
         [&](const v1::HostStatus& host) { return left_to_recall(host, job.id(), held_up); });
  fmt::print("job {} is home, and stays there until: far set {} --local SIZE\n",
             shown(title_of(job)), job.id());
  if (held_up > Bytes{}) {
    fmt::print(stderr,
               "far: up to {} was leaving just as a process stopped, and comes back once its "
               "far-evictor thread has run. `far core pid:PID FILE` has those pages too\n",
               size_text(held_up.count));
  }
  return 0;
}

int drain(const ControlOptions& options) {
  const DaemonClient daemon(options.socket_or_default());
  v1::DrainRequest request;
  request.set_node(checked_name(options.node));
  daemon.call(options.undo ? &Api::UndoDrain : &Api::Drain, request);
  if (options.undo) {
    fmt::print("{} may take pages of this host again\n", shown(options.node));
    return 0;
  }
  Instant had_room = Clock::now();
  follow(daemon, "draining " + options.node,
         [&](const v1::HostStatus& host) { return left_to_drain(host, options.node, had_room); });
  fmt::print(
      "{0} holds no pages of this host, and gets none until it restarts, or until: far drain {0} "
      "--undo\n",
      shown(options.node));
  return 0;
}

}  // namespace far::cli
