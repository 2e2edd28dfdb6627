#include "cli/tune/testbed.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "cli/files.h"
#include "cli/job_connection.h"
#include "cli/nested_run.h"
#include "cli/report.h"
#include "cli/run.h"

namespace far::cli {
namespace {

constexpr Duration kAttendPeriod = std::chrono::milliseconds(4);
constexpr Duration kIdlePeriod = std::chrono::milliseconds(100);
constexpr std::size_t kErrorsKept = 2000;

/// A child and all that it starts, which do not outlive this object.
class ProcessGroup {
 public:
  explicit ProcessGroup(const std::function<int()>& body) : leader_(process::fork_child(body)) {}
  ProcessGroup(ProcessGroup&&) = delete;
  ~ProcessGroup() {
    ::kill(leader_, SIGKILL);
    ::kill(-leader_, SIGKILL);
    process::wait_for(leader_);
  }

  /// It is not collected, so that the group's number stays its own.
  std::optional<siginfo_t> ending() const {
    siginfo_t facts{};
    ::waitid(P_PID, leader_, &facts, WEXITED | WNOHANG | WNOWAIT);
    return facts.si_pid == 0 ? std::nullopt : std::optional(facts);
  }

 private:
  pid_t leader_;
};

void redirect(int stream, const std::filesystem::path& path, int flags) {
  ::dup2(open_fd(path, flags, "open").get(), stream);
}

std::string describe_failure(const std::string& program, const siginfo_t& ending,
                             const std::string& errors) {
  const std::string how =
      ending.si_code == CLD_EXITED
          ? fmt::format("ended with status {}", ending.si_status)
          : fmt::format("was ended by a signal ({})", ::strsignal(ending.si_status));
  return fmt::format("{} {}{}{}", program, how, errors.empty() ? "" : ", and said:\n", errors);
}

}  // namespace

Testbed::Testbed(const RunOptions& options)
    : socket_(find_daemon(options, *hello_, daemons_)),
      input_start_(std::filesystem::is_regular_file("/proc/self/fd/0")
                       ? ::lseek(STDIN_FILENO, 0, SEEK_CUR)
                       : -1) {}

void Testbed::set_up_child(const Run& run, const Fd& errors) const {
  // Without a terminal, a prompt fails at once instead of stopping the command.
  ::setsid();
  process::die_with_parent(SIGKILL);
  signals_.undo();
  ::dup2(errors.get(), STDERR_FILENO);
  ::fcntl(STDERR_FILENO, F_SETFL, 0);
  for (const auto& [name, value] : run.variables) ::setenv(name.c_str(), value.c_str(), 1);
}

int Testbed::become_far_run(const Run& run) const {
  if (input_start_ < 0 || ::lseek(STDIN_FILENO, input_start_, SEEK_SET) < 0) {
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
  }
  redirect(STDOUT_FILENO, run.keeps_output ? scratch("output") : "/dev/null",
           O_WRONLY | O_CREAT | O_TRUNC);
  nested_run::clear_environment();

  std::vector<std::string> flags = run.flags;
  flags.insert(flags.end(), {"--stats", scratch("stats")});
  if (!run.config.empty()) flags.insert(flags.end(), {"--config", scratch("trial.toml")});
  const std::vector<std::string> words = nested_run::words(socket_, *hello_, flags, run.command);
  require(process::execute(words), "run " + words.front());
  return EXIT_FAILURE;
}

void Testbed::check_signals() const {
  while (const auto signal = signals_.take()) {
    if (signal->number == SIGTSTP) process::SignalTrap::suffer(SIGTSTP);
    for (const int fatal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
      if (signal->number == fatal) throw Error("stopped by a signal ({})", ::strsignal(fatal));
    }
  }
}

double Testbed::time(const Run& run) const {
  if (!run.config.empty()) OutputFile(scratch("trial.toml")).write(run.config);
  // `far run` would quietly start another, with another link.
  require(JobConnection::connect(socket_).status(), "reach fard at " + socket_);
  return supervise(run, run.command.front(), [&] { return become_far_run(run); });
}

void Testbed::run_shell(const std::string& name, const std::string& script,
                        const Variables& variables) const {
  supervise({.variables = variables}, name, [&] {
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    // Ninja prints a compiler's errors there.
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    require(process::execute({"/bin/sh", "-c", script}), "run /bin/sh");
    return EXIT_FAILURE;
  });
}

double Testbed::supervise(const Run& run, const std::string& name,
                          const std::function<int()>& child) const {
  const process::Pipe errors = process::Pipe::open();
  std::string said;
  const Instant start = Clock::now();
  const ProcessGroup group([&] {
    set_up_child(run, errors.writer);
    return child();
  });
  for (;;) {
    process::wait_readable({signals_.descriptor(), errors.reader.get()},
                           run.attend ? kAttendPeriod : kIdlePeriod);
    check_signals();
    const std::optional<siginfo_t> ending = group.ending();
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    said += process::read_available(errors.reader);
    said.erase(0, said.size() - std::min(said.size(), kErrorsKept));
    if (daemons_) daemons_->relay_log();
    if (run.attend) run.attend();
    if (ending && (ending->si_code != CLD_EXITED || ending->si_status != 0)) {
      throw CommandFailed(describe_failure(name, *ending, said));
    }
    if (ending) return seconds;
    if (seconds > run.limit_seconds) return INFINITY;
  }
}

bool Testbed::has_paged() const { return has_fetched(read_file(scratch("stats"), mib(1))); }

std::string Testbed::output() const { return read_file(scratch("output"), mib(1)); }

}  // namespace far::cli
