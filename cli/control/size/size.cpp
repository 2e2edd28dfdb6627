// `far size`.

#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/machine.h"
#include "cli/command.h"
#include "cli/control/commands.h"
#include "cli/control/daemon_search.h"
#include "cli/control/size/forecast.h"
#include "cli/control/table.h"
#include "cli/files.h"
#include "cli/job_connection.h"
#include "cli/nested_run.h"
#include "cli/private_directory.h"
#include "cli/program_check.h"
#include "cli/run.h"

namespace far::cli {
namespace {

using namespace sizing;

constexpr int kUsualSeconds = 30;

volatile std::sig_atomic_t was_interrupted = 0;

/// What both ways of sizing need before they start, and do at their end.
class Sizing {
 public:
  explicit Sizing(const SizeOptions& options) : options_(options) {
    if (!options.json.empty()) json_.emplace(options.json);
  }

  void find_costs(const std::string& socket, const shim::Hello& hello) {
    link_ = options_.round_trip_us < 0 ? LinkCosts::measured(socket, hello)
                                       : LinkCosts::assumed(options_.round_trip_us);
  }

  void report(const Observation& observation, std::FILE* stream) const {
    const Forecast forecast(observation, link_, options_.slowdown);
    if (json_) json_->write(forecast.json());
    forecast.print(json_ && json_->is_stream() ? stderr : stream);
  }

 private:
  const SizeOptions& options_;
  std::optional<OutputFile> json_;
  LinkCosts link_;
};

int size_job(const SizeOptions& options, Sizing& sizing) {
  const DaemonClient daemon = daemon_of_job({.socket = options.run.socket, .job = options.job});
  // Asking first names a wrong job before the link is measured.
  Observation(daemon, options.job).finish();
  sizing.find_costs(daemon.socket(), *std::make_unique<shim::Hello>());

  Observation observation(daemon, options.job);
  const std::chrono::seconds length(options.seconds > 0 ? options.seconds : kUsualSeconds);
  std::signal(SIGINT, [](int) { was_interrupted = 1; });
  fmt::print(stderr, "far: watching job {} for {} s\n", shown(title_of(observation.job())),
             length.count());
  const Instant start = Clock::now();
  while (was_interrupted == 0 && Clock::now() < start + length) {
    std::this_thread::sleep_for(Observation::kPeriod);
    observation.read();
  }
  observation.finish();
  // At first, nothing says which pages a smaller budget would have held.
  observation.skip_first(1.0 / 3);
  if (observation.peak_heap() == Bytes{}) throw Error("the job has no heap that far can move");
  sizing.report(observation, stdout);
  return 0;
}

void conclude(Observation& observation, const Command::Outcome& outcome, const Sizing& sizing) {
  observation.finish();
  if (outcome.job_goes_on) {
    log::warning("some of the job goes on; to size that, run: far size {}", observation.job().id());
  }
  if (observation.peak_heap() == Bytes{}) {
    log::warning("the command had no heap that far can move; one under --min-heap stays local");
  }
  sizing.report(observation, stderr);
}

int size_command(const SizeOptions& options, Sizing& sizing) {
  const RunOptions& run = options.run;
  if (!find_program(run.command.front())) {
    log::error("{}: command not found", run.command.front());
    return W_EXITCODE(kNotFoundStatus, 0);
  }
  const auto hello = std::make_unique<shim::Hello>();
  std::optional<PrivateDaemons> daemons;
  const std::string socket = find_daemon(run, *hello, daemons);
  sizing.find_costs(socket, *hello);

  hello->local = machine::memory_ceiling().size;
  hello->job.assign("size-" + random_name().substr(0, 16));
  hello->command.assign(std::filesystem::path(run.command.front()).filename().string());
  const JobConnection job(socket, *hello);
  std::vector<std::string> flags{"--name", std::string(hello->job.view()), "--runahead=off",
                                 "--local", std::to_string(hello->local.count)};
  if (run.min_heap) flags.push_back(fmt::format("--min-heap={}", run.min_heap->count));
  if (!run.user.empty()) flags.push_back("--user=" + run.user);
  nested_run::add_encryption(flags, run.encryption);
  nested_run::clear_environment();
  // Command lets go of it, and --json may name it.
  const Fd output(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  // Before gRPC starts threads, which would take the signals that are for the command.
  Command command({.words = nested_run::words(socket, *hello, flags, run.command),
                   .lifeline = daemons ? daemons->lifeline().get() : -1});

  std::optional<Observation> observation;
  // The command is not to suffer for it if sampling fails.
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      log::error("{}", error.what());
      observation.reset();
    }
  };
  attempt([&] { observation.emplace(DaemonClient(socket), std::string(hello->job.view())); });
  std::optional<Command::Outcome> outcome;
  while (!(outcome = command.wait(daemons ? daemons->log().get() : -1, -1, Observation::kPeriod))) {
    if (daemons) daemons->relay_log();
    if (observation) attempt([&] { observation->read(); });
  }
  if (daemons && outcome->job_goes_on) daemons->leave_running();
  ::dup2(output.get(), STDOUT_FILENO);
  if (observation) attempt([&] { conclude(*observation, *outcome, sizing); });
  return observation || outcome->status != 0 ? outcome->status : W_EXITCODE(kOwnFailureStatus, 0);
}

}  // namespace

int size(const SizeOptions& options) {
  process::reserve_standard_streams();
  log::start("far", log::Level::info);
  std::optional<Sizing> sizing;
  try {
    sizing.emplace(options);
  } catch (const Error& mistake) {
    log::error("{}", mistake.what());
    return kUsageStatus;
  }
  if (!options.job.empty()) return size_job(options, *sizing);
  int status = W_EXITCODE(kOwnFailureStatus, 0);
  try {
    status = size_command(options, *sizing);
  } catch (const Error& error) {
    log::error("{}", error.what());
  }
  process::end_like(status);
}

}  // namespace far::cli
