#include "cli/run.h"

#include <sys/wait.h>
#include <filesystem>
#include <optional>
#include <string>

#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/text.h"
#include "base/userfault.h"
#include "cli/command.h"
#include "cli/installation.h"
#include "cli/job_connection.h"
#include "cli/job_watch.h"
#include "cli/kept_cores.h"
#include "cli/private_directory.h"
#include "cli/program_check.h"
#include "cli/report.h"
#include "cli/static_programs.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

/// How long a job has to act on a signal.
constexpr Duration kGrace = std::chrono::seconds(2);

std::unique_ptr<shim::Hello> make_hello(const RunOptions& options, const std::string& config) {
  auto hello = std::make_unique<shim::Hello>();
  hello->local = options.local.value_or(Bytes{});
  hello->max_stall = options.max_stall;
  hello->job.assign(options.name.empty() ? "run-" + random_name().substr(0, 16) : options.name);
  if (options.priority >= 0) hello->priority = static_cast<std::uint32_t>(options.priority);
  hello->command.assign(fs::path(options.command.front()).filename().string());
  hello->config_name.assign(options.config);
  hello->config.assign(config);
  return hello;
}

/// A user who may not start a private fard can still bring nodes, for the host's fard to use.
/// Returns that one's socket, if it is to serve this job so. Throws Error
/// if the job asks for what only a private fard can do.
std::optional<std::string> find_host_for_own_nodes(const RunOptions& options) {
  if ((options.memnodes.empty() && options.spill_dir.empty()) || Userfault::probe().ok()) return {};
  const std::string socket = options.socket_or_default();
  const Status connected = JobConnection::connect(socket).status();
  require_access_to_run(connected, socket);
  if (!connected.ok()) return {};
  if (options.transport == "rdma" || !options.tls.empty() || !options.pools.empty()) {
    throw Error("--transport rdma, --tls and --pool need a private fard, and that needs root");
  }
  if (options.outage_limit_s > 0) log::warning("the fard at {} has its own --outage-limit", socket);
  return fs::absolute(socket);
}

/// `started` lists the nodes that keep pages in --spill-dir, with commas between. Throws Error.
void name_own_nodes(shim::Hello& hello, const RunOptions& options, std::string started) {
  // fard looks up no name for a user.
  for (const std::string& node : options.memnodes) {
    started += (started.empty() ? "" : ",") + HostPort::parse(node).resolved().text();
  }
  if (!hello.own_nodes.assign(started)) {
    throw Error("--memnode: the addresses may take up to {} bytes", shim::kLongestNodeList);
  }
  hello.own_replicas = static_cast<std::uint16_t>(options.replicas);
  hello.own_encryption = static_cast<std::uint16_t>(options.encryption);
}

/// The socket of the host's fard, or nothing where a private one is to be started.
std::optional<std::string> choose_host_daemon(const RunOptions& options) {
  if (!options.memnodes.empty() || !options.spill_dir.empty()) {
    require_private_daemon_possible(
        "no fard of the host's answers to use --memnode or --spill-dir");
    return std::nullopt;
  }
  const std::string socket = options.socket_or_default();
  const Status status = JobConnection::connect(socket).status();
  require_access_to_run(status, socket);
  if (!status.ok()) {
    const std::string cause = fmt::format("no fard answers at {} ({})", socket, describe(status));
    require_private_daemon_possible(cause);
    fmt::print(stderr,
               "far: this is a trial: {}, so far pages go to a private node in this machine's own "
               "RAM. For real capacity, run far-memnode on another machine and add --memnode "
               "HOST:PORT, or add --spill-dir DIR.\n",
               printable(cause));
    return std::nullopt;
  }
  if (options.replicas != kAutoReplicas || options.transport != "auto" ||
      options.outage_limit_s > 0) {
    log::warning(
        "the fard at {} has its own --replicas, --transport and --outage-limit; to choose them "
        "here, add --memnode",
        socket);
  }
  return fs::absolute(socket);
}

std::map<std::string, std::string> shim_variables(const RunOptions& options,
                                                  const shim::Hello& hello,
                                                  const std::string& socket) {
  std::string preload = shim_path();
  if (const char* earlier = std::getenv("LD_PRELOAD"); earlier != nullptr && *earlier != '\0') {
    preload += fmt::format(":{}", earlier);
  }
  std::map<std::string, std::string> variables{{"LD_PRELOAD", preload},
                                               {"FAR_SOCKET", socket},
                                               {"FAR_JOB", std::string(hello.job.view())},
                                               {"FAR_REQUIRE", "1"}};
  variables.merge(static_malloc_variables());
  variables["FAR_JOB_KEY"] = fmt::format("{:016x}{:016x}", hello.key[0], hello.key[1]);
  if (options.local) variables["FAR_LOCAL"] = std::to_string(options.local->count);
  // Also when empty or zero, since another far run may have set them.
  variables["FAR_MAX_STALL"] = fmt::format("{:.4f}", options.max_stall.fraction() * 100);
  variables["FAR_OWN_NODES"] = hello.own_nodes.view();
  variables["FAR_OWN_REPLICAS"] = std::to_string(hello.own_replicas);
  variables["FAR_OWN_ENCRYPTION"] = std::to_string(hello.own_encryption);
  if (options.min_heap) variables["FAR_MIN_HEAP"] = std::to_string(options.min_heap->count);
  if (!options.runahead.empty()) variables["FAR_RUNAHEAD"] = options.runahead;
  if (options.priority >= 0) variables["FAR_PRIORITY"] = std::to_string(options.priority);
  if (options.wait_s >= 0) variables["FAR_WAIT"] = std::to_string(options.wait_s);
  // A pipe cannot be read twice, and need not be: the job is open already.
  if (fs::is_regular_file(options.config)) variables["FAR_CONFIG"] = fs::canonical(options.config);
  return variables;
}

/// fard hears of an exit a moment after the parent does.
JobStats settled_stats(JobConnection& job) {
  const Instant deadline = Clock::now() + std::chrono::seconds(1);
  JobStats stats = job.ask_stats();
  while (stats.live_processes > 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    stats = job.ask_stats();
  }
  return stats;
}

/// The command has run, so its status stands whatever goes wrong here. Returns whether it could.
bool report_on(JobConnection& job, JobWatch& watch, const Command::Outcome& outcome, bool is_over,
               const Report& report) {
  try {
    watch.conclude(outcome.totals);
    const JobStats stats = is_over ? settled_stats(job) : job.ask_stats();
    watch.catch_up();
    report.deliver(stats.json, watch.printed());
    return true;
  } catch (const std::exception& error) {
    log::warning("no figures for this job: {}", error.what());
    return false;
  }
}

Command::Outcome supervise(Command& command, JobConnection& job, JobWatch& watch, bool strict,
                           const std::optional<PrivateDaemons>& daemons) {
  std::optional<Instant> handled_interrupt;
  bool ended_strictly = false;
  bool ended_by_interrupt = false;
  for (;;) {
    auto outcome = command.wait(job.fd().get(), daemons ? daemons->log().get() : -1,
                                std::min(job.timeout(), watch.timeout()));
    if (daemons) daemons->relay_log();
    if (outcome) {
      if (ended_strictly || ended_by_interrupt) outcome->job_goes_on = false;
      if (ended_by_interrupt) outcome->status = W_EXITCODE(0, SIGINT);
      return *outcome;
    }
    job.tend();
    watch.tend(command.reaper());
    if (strict && watch.has_failed() && !std::exchange(ended_strictly, true)) {
      command.end_job(kGrace);
    }
    // A handler cannot run in a thread that waits for a page, or else soon waits for another.
    const std::optional<Instant> interrupt = command.interrupted_at();
    if (interrupt == handled_interrupt || Clock::now() < *interrupt + kGrace) continue;
    handled_interrupt = interrupt;
    if (!watch.is_blocked()) continue;
    log::warning("the job cannot act on SIGINT while it waits for far memory, so it is killed");
    ended_by_interrupt = true;
    command.end_job({});
  }
}

/// What is settled before any daemon is involved.
struct Preparation {
  std::unique_ptr<shim::Hello> hello;
  std::optional<Identity> user;
  std::optional<Report> report;
  std::optional<std::string> obstacle;
};

Preparation prepare(const RunOptions& options) {
  Preparation prepared{.hello = make_hello(options, options.check())};
  if (!options.user.empty()) prepared.user.emplace(options.user);
  const auto open_report = [&] { prepared.report.emplace(options.stats); };
  // These name descriptors that the command inherits anyway, and that only their owner can reopen.
  const fs::path stats = options.stats;
  const bool is_stream =
      stats == "/dev/stdout" || stats == "/dev/stderr" || stats.parent_path() == "/dev/fd";
  prepared.user && !is_stream ? prepared.user->borrow(open_report) : open_report();
  return prepared;
}

/// Returns the command's status as wait() gives it.
int run_job(const RunOptions& options, const Preparation& prepared) {
  shim::Hello& hello = *prepared.hello;
  if (prepared.user) prepared.user->require_readable(shim_path());
  std::optional<PrivateDaemons> daemons;
  const std::string socket = find_daemon(options, hello, daemons);
  JobConnection job(socket, hello);
  JobWatch watch(job, options.min_heap.value_or(shim::kDefaultMinHeap), prepared.obstacle);
  check_encryption(options.encryption, job.ask_stats().json, socket);
  if (options.reserve) job.reserve(*options.reserve);

  Command command({.words = options.command,
                   .variables = shim_variables(options, hello, socket),
                   .user = prepared.user,
                   .job_connection = job.fd().get(),
                   .lifeline = daemons ? daemons->lifeline().get() : -1});
  const Command::Outcome outcome = supervise(command, job, watch, options.strict, daemons);
  if (daemons && outcome.job_goes_on) daemons->leave_running();
  if (command.interrupted_at()) job.hurry();
  const bool may_be_shared = !daemons && !options.name.empty();
  if (report_on(job, watch, outcome, !outcome.job_goes_on && !may_be_shared, *prepared.report)) {
    CoreCompleter cores(job, socket, prepared.user ? prepared.user->id() : 0);
    if ((cores.complete() || outcome.job_goes_on) && daemons) {
      daemons->leave_running();
      cores.stay_behind(daemons->lifeline(), command.end_of_job());
    }
  }
  if (!options.strict || !watch.has_failed()) return outcome.status;
  command.end_job(kGrace);
  log::error("--strict: the job has failed, because of the warning above");
  return W_EXITCODE(kOwnFailureStatus, 0);
}

}  // namespace

std::string find_daemon(const RunOptions& options, shim::Hello& hello,
                        std::optional<PrivateDaemons>& daemons) {
  std::optional<std::string> socket = find_host_for_own_nodes(options);
  if (socket) {
    if (!options.spill_dir.empty()) daemons.emplace(options, PrivateDaemons::Which::nodes);
    name_own_nodes(hello, options, daemons ? daemons->await_socket() : "");
  } else {
    socket = choose_host_daemon(options);
  }
  return socket ? *socket : daemons.emplace(options).await_socket();
}

int run(const RunOptions& options) {
  process::reserve_standard_streams();
  Preparation prepared;
  try {
    prepared = prepare(options);
  } catch (const Error& mistake) {
    fmt::print(stderr, "far: {}\n", printable(mistake.what()));
    return kUsageStatus;
  }

  const auto program = find_program(options.command.front());
  if (!program) {
    log::error("{}: command not found", options.command.front());
    return kNotFoundStatus;
  }
  prepared.obstacle = find_obstacle(*program);
  if (prepared.obstacle) {
    log::warning("{}: its own heap cannot get far memory, and will stay in local memory",
                 *prepared.obstacle);
  }
  process::end_like(run_job(options, prepared));
}

}  // namespace far::cli
