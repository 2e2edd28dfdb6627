#include "cli/run.h"

#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/encryption_check.h"
#include "cli/installation.h"
#include "cli/job_connection.h"
#include "cli/own_nodes.h"
#include "cli/private_daemons.h"
#include "cli/private_directory.h"
#include "cli/program_check.h"
#include "cli/report.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<shim::Hello> make_hello(const RunOptions& options, const std::string& config) {
  auto hello = std::make_unique<shim::Hello>();
  hello->local = options.local.value_or(Bytes{});
  hello->job.assign(options.name.empty() ? "run-" + random_name().substr(0, 16) : options.name);
  if (options.priority >= 0) hello->priority = static_cast<std::uint32_t>(options.priority);
  hello->command.assign(fs::path(options.command.front()).filename().string());
  hello->config_name.assign(options.config);
  hello->config.assign(config);
  return hello;
}

/// The socket of the host's fard, or nothing where a private one is to be started.
std::optional<std::string> choose_host_daemon(const RunOptions& options) {
  if (!options.memnodes.empty() || !options.spill_dir.empty()) {
    require_private_daemon_possible(
        "no fard of the host's answers to use --memnode or --spill-dir");
    return std::nullopt;
  }
  const std::string socket = options.socket.empty() ? shim::kDefaultSocket : options.socket;
  const Status status = JobConnection::connect(socket).status();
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
  if (options.local) variables["FAR_LOCAL"] = std::to_string(options.local->count);
  // Also when empty, since another far run may have set them.
  variables["FAR_OWN_NODES"] = hello.own_nodes.view();
  variables["FAR_OWN_REPLICAS"] = std::to_string(hello.own_replicas);
  if (options.min_heap) variables["FAR_MIN_HEAP"] = std::to_string(options.min_heap->count);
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

/// The command has run, so its status stands whatever goes wrong here.
void report_on(JobConnection& job, bool is_over, const Report& report) {
  try {
    report.deliver((is_over ? settled_stats(job) : job.ask_stats()).json);
  } catch (const std::exception& error) {
    log::warning("no figures for this job: {}", error.what());
  }
}

/// Returns the command's status as wait() gives it.
int run_job(const RunOptions& options, shim::Hello& hello, const Report& report) {
  std::optional<PrivateDaemons> daemons;
  const std::string socket = find_daemon(options, hello, daemons);
  JobConnection job(socket, hello);
  check_encryption(options.encryption, job.ask_stats().json, socket);
  if (options.reserve) job.reserve(*options.reserve);

  const Command command({.words = options.command,
                         .variables = shim_variables(options, hello, socket),
                         .job_connection = job.fd().get(),
                         .lifeline = daemons ? daemons->lifeline().get() : -1});
  const auto relay_log = [&] {
    if (daemons) daemons->relay_log();
  };
  const Command::Outcome outcome =
      command.wait(job, daemons ? daemons->log().get() : -1, relay_log);
  if (daemons && outcome.job_goes_on) daemons->leave_running();
  relay_log();
  const bool may_be_shared = !daemons && !options.name.empty();
  report_on(job, !outcome.job_goes_on && !may_be_shared, report);
  return outcome.status;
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
  std::unique_ptr<shim::Hello> hello;
  std::optional<Report> report;
  try {
    hello = make_hello(options, options.check());
    report.emplace(options.stats);
  } catch (const Error& mistake) {
    fmt::print(stderr, "far: {}\n", printable(mistake.what()));
    return kUsageStatus;
  }

  const auto program = find_program(options.command.front());
  if (!program) {
    log::error("{}: command not found", options.command.front());
    return kNotFoundStatus;
  }
  if (const auto obstacle = find_obstacle(*program)) {
    log::warning("{}: it cannot get far memory, and will run in local memory", *obstacle);
  }
  process::end_like(run_job(options, *hello, *report));
}

}  // namespace far::cli
