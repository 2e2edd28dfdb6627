#include "cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/service.h"
#include "base/units.h"

namespace far::process {
namespace {

constexpr int kChildFailed = 125;

void point_at_null(std::initializer_list<int> streams) {
  const Fd null = require(Fd::of_call(::open("/dev/null", O_RDWR | O_CLOEXEC)), "open /dev/null");
  for (const int stream : streams) ::dup2(null.get(), stream);
}

}  // namespace

Pipe Pipe::open() {
  std::array<int, 2> ends{};
  require(Status::of_call(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK)), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

SocketPair SocketPair::open() {
  std::array<int, 2> ends{};
  require(Status::of_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data())),
          "make a socket pair");
  return {UnixSocket(Fd(ends[0])), UnixSocket(Fd(ends[1]))};
}

pid_t fork_child(const std::function<int()>& body) {
  const pid_t child = ::fork();
  require(Status::of_call(child), "start a process");
  if (child > 0) return child;
  try {
    ::_exit(body());
  } catch (const std::exception& error) {
    log::error("{}", error.what());
    ::_exit(kChildFailed);
  }
}

Status execute(const std::vector<std::string>& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return Status::of_call(::execvp(command.front().c_str(), words.data()));
}

void keep_across_exec(const Fd& fd) { ::fcntl(fd.get(), F_SETFD, 0); }

void die_with_parent(int signal) { ::prctl(PR_SET_PDEATHSIG, signal); }

void adopt_orphans() {
  require(Status::of_call(::prctl(PR_SET_CHILD_SUBREAPER, 1)), "become a subreaper");
}

void detach(std::initializer_list<int> kept, const Fd& errors) {
  ::setsid();
  std::ignore = ::chdir("/");
  point_at_null({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  if (errors.valid()) ::dup2(errors.get(), STDERR_FILENO);

  std::vector<int> sorted(kept);
  std::ranges::sort(sorted);
  int first = STDERR_FILENO + 1;
  for (const int number : sorted) {
    if (number > first) ::close_range(first, number - 1, 0);
    first = std::max(first, number + 1);
  }
  ::close_range(first, ~0U, 0);
}

void release_input_and_output() { point_at_null({STDIN_FILENO, STDOUT_FILENO}); }

void reserve_standard_streams() {
  for (;;) {
    Fd lowest(::open("/dev/null", O_RDWR | O_CLOEXEC));
    if (!lowest.valid() || lowest.get() > STDERR_FILENO) return;
    lowest.release();
  }
}

bool has_children() {
  siginfo_t ignored{};
  return ::waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void wait_for(pid_t child) { ::waitpid(child, nullptr, 0); }

void end_like(int status) {
  if (WIFEXITED(status)) std::exit(WEXITSTATUS(status));
  // A core of this process would replace the one that matters.
  ::prctl(PR_SET_DUMPABLE, 0);
  std::signal(WTERMSIG(status), SIG_DFL);
  SignalTrap::suffer(WTERMSIG(status));
  // The first process of a container cannot signal itself.
  std::exit(128 + WTERMSIG(status));
}

int wait_readable(std::initializer_list<int> descriptors, std::optional<Duration> timeout) {
  std::vector<pollfd> wanted;
  for (const int number : descriptors) wanted.push_back({.fd = number, .events = POLLIN});
  const auto limit_ms =
      timeout ? std::max(std::chrono::ceil<std::chrono::milliseconds>(*timeout).count(), 0L) : -1;
  require(Status::of_call(
              TEMP_FAILURE_RETRY(::poll(wanted.data(), wanted.size(), static_cast<int>(limit_ms)))),
          "wait for another process");
  const auto ready = std::ranges::find_if(wanted, [](pollfd one) { return one.revents != 0; });
  return ready == wanted.end() ? -1 : ready->fd;
}

std::string read_available(const Fd& fd) {
  std::string text(kib(64).count, '\0');
  text.resize(std::max(::read(fd.get(), text.data(), text.size()), 0L));
  return text;
}

Fd try_lock(const std::filesystem::path& directory) {
  Fd fd(::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return ::flock(fd.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(fd) : Fd();
}

// Were SIGCHLD ignored, children would vanish with their exit statuses.
SignalTrap::SignalTrap() : earlier_child_handler_(std::signal(SIGCHLD, SIG_DFL)) {
  sigset_t set;
  ::sigfillset(&set);
  // These stop the whole process group, which the shell must see.
  ::sigdelset(&set, SIGTTIN);
  ::sigdelset(&set, SIGTTOU);
  ::sigprocmask(SIG_BLOCK, &set, &earlier_mask_);
  fd_ = require(Fd::of_call(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)), "watch for signals");
}

std::optional<SignalTrap::Caught> SignalTrap::take() const {
  signalfd_siginfo received{};
  if (::read(fd_.get(), &received, sizeof received) < 0) return std::nullopt;
  // A sender outside this PID namespace has no number here, and must not pass for the kernel.
  const pid_t sender = received.ssi_pid == 0 ? -1 : static_cast<pid_t>(received.ssi_pid);
  return Caught{static_cast<int>(received.ssi_signo), received.ssi_code == SI_KERNEL ? 0 : sender};
}

std::optional<int> SignalTrap::collect(pid_t child) const {
  while (take()) {
  }
  std::optional<int> found;
  int status = 0;
  for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
    if (ended == child) found = status;
  }
  return found;
}

void SignalTrap::suffer(int number) {
  ::raise(number);
  mask_signals(SIG_UNBLOCK, {number});
  mask_signals(SIG_BLOCK, {number});
}

void SignalTrap::undo() const {
  std::signal(SIGCHLD, earlier_child_handler_);
  ::sigprocmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

}  // namespace far::process
