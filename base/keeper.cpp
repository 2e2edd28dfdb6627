#include "base/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>
#include <vector>

#include "base/error.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSocketName = "keeper.sock";
constexpr int kPatienceSeconds = 10;

/// One for each userfaultfd, and then one with no descriptor.
struct Handover {
  std::uint32_t version = 1;
  std::int32_t number = -1;
};

bool wait_readable(const Fd& fd, int milliseconds) {
  pollfd watched{.fd = fd.get(), .events = POLLIN};
  return ::poll(&watched, 1, milliseconds) > 0;
}

/// Closes all that the daemon left open, so that its peers see it go, except the userfaultfds.
std::vector<Userfault> take_over_table(int lock) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  std::vector<Userfault> kept;
  for (const int number : numbers) {
    if (number == lock) continue;
    Userfault candidate{Fd(number)};
    if (candidate.is_genuine()) kept.push_back(std::move(candidate));
  }
  return kept;
}

void hand_over(const UnixSocket& successor, const std::vector<Userfault>& kept) {
  ::fcntl(successor.fd().get(), F_SETFL, 0);
  const auto send = [&](Handover message, std::span<const int> descriptors) {
    static_cast<void>(successor.send(std::as_bytes(std::span(&message, 1)), descriptors));
  };
  for (const Userfault& userfault : kept) {
    send({.number = userfault.fd().get()}, std::array{userfault.fd().get()});
  }
  send({}, {});
  while (!wait_readable(successor.fd(), -1)) {
  }
}

/// The socket's name is the title to the job: a successor removes it once it has taken over.
bool holds_title(const struct stat& own) {
  struct stat named {};
  return ::stat(kSocketName, &named) == 0 && named.st_ino == own.st_ino;
}

void keep(const Fd& daemon, const Fd& directory, int lock) {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::prctl(PR_SET_NAME, "fard-keeper");
  if (::fchdir(directory.get()) != 0) return;
  while (!wait_readable(daemon, -1)) {
  }

  // That leaves a descriptor free for listing the rest.
  ::close(daemon.get());
  std::vector<Userfault> kept = take_over_table(lock);
  // If the daemon died while taking over, the older keeper still has everything.
  if (kept.empty() || UnixSocket::connect(kSocketName, kPatienceSeconds).ok()) return;
  ::unlink(kSocketName);
  Result<UnixSocket> listener = UnixSocket::listen(kSocketName, 0600);
  struct stat own {};
  if (!listener.ok() || ::stat(kSocketName, &own) != 0) return;
  ::close(lock);

  const auto is_alive = [](const Userfault& userfault) {
    return userfault.check_quiet().code != ESRCH;
  };
  while (holds_title(own) && std::ranges::any_of(kept, is_alive)) {
    if (!wait_readable(listener->fd(), 200)) continue;
    if (Result<UnixSocket> successor = listener->accept(); successor.ok())
      hand_over(*successor, kept);
  }
}

Fd lock_directory(const Fd& directory, const std::filesystem::path& path) {
  Fd lock =
      require(Fd::of_call(::openat(directory.get(), "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600)),
              "write in " + path.string());
  // A dead daemon's keeper holds the lock until it is ready to hand over.
  for (int attempt = 0; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (attempt == 400) {
      throw Error("another fard is using {}; stop it, or give this one its own --state-dir",
                  path.string());
    }
    std::this_thread::sleep_for(5ms);
  }
  return lock;
}

}  // namespace

Keeper::Keeper(const std::filesystem::path& state_dir)
    : directory_(require(Fd::of_call(::open(state_dir.c_str(), O_DIRECTORY | O_CLOEXEC)),
                         "open " + state_dir.string())),
      lock_(lock_directory(directory_, state_dir)) {
  constexpr std::string_view kAction = "start the keeper process";
  // The keeper has limits of its own, and must be able to work in the daemon's fullest table.
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  Fd self = require(Fd::of_call(::syscall(SYS_pidfd_open, ::getpid(), 0)), kAction);
  const long child = ::syscall(SYS_clone, CLONE_FILES | SIGCHLD, nullptr, nullptr, nullptr, 0);
  require(Status::of_call(child), kAction);
  if (child == 0) {
    keep(self, directory_, lock_.get());
    ::_exit(0);
  }
  // The table is shared, so closing it here would close it there.
  self.release();
  collect();
}

void Keeper::collect() {
  // The directory's own path may be too long for a socket's address.
  Result<UnixSocket> socket = UnixSocket::connect(
      fmt::format("/proc/self/fd/{}/{}", directory_.get(), kSocketName), kPatienceSeconds);
  if (!socket.ok()) return;
  predecessor_ = std::move(*socket);
  for (;;) {
    Handover message;
    auto received = predecessor_.receive(std::as_writable_bytes(std::span(&message, 1)));
    // A keeper leaves without a word once all its processes have ended.
    if (inherited_.empty() &&
        (received.ok() ? received->size == 0 : received.status().code == ECONNRESET)) {
      return;
    }
    if (!received.ok() || received->size != sizeof message ||
        message.version != Handover{}.version) {
      throw Error("the last fard's keeper process did not hand over; start fard again");
    }
    if (message.number < 0) return;
    inherited_.emplace(message.number, Userfault(std::move(received->descriptors[0])));
  }
}

void Keeper::finish_takeover() {
  ::unlinkat(directory_.get(), kSocketName, 0);
  predecessor_ = {};
  inherited_.clear();
}

}  // namespace far
