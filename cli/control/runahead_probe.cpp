#include "cli/control/runahead_probe.h"

#include <sys/wait.h>

#include <cstring>

#include "base/error.h"
#include "cli/installation.h"
#include "cli/process.h"

namespace far::cli {
namespace {

constexpr unsigned kLimitSeconds = 5;

std::string run_check(const std::string& program) {
  const process::Pipe output = process::Pipe::open();
  // Were it ignored, the child's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = process::fork_child([&] {
    ::dup2(output.writer.get(), STDOUT_FILENO);
    ::dup2(output.writer.get(), STDERR_FILENO);
    ::alarm(kLimitSeconds);
    require(process::execute({program, "--check"}), "run " + program);
    return EXIT_FAILURE;
  });
  int status = 0;
  require(Status::of_call(::waitpid(child, &status, 0)), "wait for " + program);
  if (status == 0) return {};
  if (WIFSIGNALED(status)) {
    return fmt::format("{} was ended by a signal ({})", program, ::strsignal(WTERMSIG(status)));
  }
  std::string reason = process::read_available(output.reader);
  reason.resize(std::min(reason.size(), reason.find('\n')));
  return reason.empty() ? fmt::format("{} ended with status {}", program, WEXITSTATUS(status))
                        : reason;
}

}  // namespace

std::string probe_runahead() {
  try {
    return run_check(daemon_path("far-runahead"));
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace far::cli
