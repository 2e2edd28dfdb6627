#include "client/daemon/restart/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "client/system/shared_memory.h"
#include "client/system/untrusted_fd.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSocketName = "keeper.sock";
constexpr const char* kEndedName = "ended";
constexpr int kTimeoutSeconds = 10;

/// One for each descriptor, and then one with none. The successor sends one back once it serves.
struct Handover {
  std::uint32_t version = 2;
  std::int32_t number = -1;
};

bool wait_readable(const Fd& fd, int milliseconds) {
  pollfd watched{.fd = fd.get(), .events = POLLIN};
  return ::poll(&watched, 1, milliseconds) > 0;
}

/// Closes all else that the daemon left open, so that its peers see it go.
Inheritance take_over_table(int lock) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  Inheritance kept;
  for (const int number : numbers) {
    if (number != lock) kept.add(number, Fd(number));
  }
  return kept;
}

void send(const UnixSocket& socket, Handover message, std::span<const int> descriptors = {}) {
  static_cast<void>(socket.send(std::as_bytes(std::span(&message, 1)), descriptors));
}

/// Returns whether the successor has taken over, rather than died or refused its state.
bool hand_over(const UnixSocket& successor, const Inheritance& kept) {
  ::fcntl(successor.fd().get(), F_SETFL, 0);
  for (const auto& [number, userfault] : kept.userfaults) {
    send(successor, {.number = number}, std::array{number});
  }
  for (const auto& [identity, file] : kept.files) {
    send(successor, {.number = file.get()}, std::array{file.get()});
  }
  send(successor, {});
  Handover answer;
  auto received = successor.receive(std::as_writable_bytes(std::span(&answer, 1)));
  return received.ok() && received->size > 0;
}

/// Whatever kills the daemon should miss the keeper: a signal to its group, or the OOM killer.
void stand_aside() {
  sigset_t all;
  ::sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::setsid();
  std::ofstream("/proc/self/oom_score_adj") << "-1000";
}

void keep(const Fd& daemon, const Fd& directory, int lock) {
  stand_aside();
  if (::fchdir(directory.get()) != 0) return;
  ::prctl(PR_SET_NAME, "fard-keeper");
  while (!wait_readable(daemon, -1)) {
  }

  // That leaves a descriptor free for listing the rest.
  ::close(daemon.get());
  const Inheritance kept = take_over_table(lock);
  // If the daemon died while taking over, the older keeper still has everything.
  if (kept.userfaults.empty() || UnixSocket::connect(kSocketName, kTimeoutSeconds).ok()) return;
  ::unlink(kSocketName);
  Result<UnixSocket> listener = UnixSocket::listen(kSocketName, 0600);
  ::close(lock);

  // Even if the directory has gone and no successor can come, waiting is better than zeros.
  const auto is_in_use = [](const auto& entry) { return entry.second.is_in_use(); };
  while (std::ranges::any_of(kept.userfaults, is_in_use)) {
    if (!wait_readable(listener->fd(), 200)) continue;
    Result<UnixSocket> successor = listener->accept();
    if (successor.ok() && hand_over(*successor, kept)) return;
  }
  std::ofstream ended(kEndedName);
  for (const auto& [number, userfault] : kept.userfaults) ended << userfault.identity() << '\n';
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

void Inheritance::add(int number, Fd descriptor) {
  if (const std::uint64_t identity = SharedMemory::identity_of(descriptor.get())) {
    files.emplace(identity, std::move(descriptor));
  } else if (const std::uint64_t holder = file_holder_identity(descriptor)) {
    files.emplace(holder, std::move(descriptor));
  } else if (Userfault::is_userfault(descriptor)) {
    userfaults.emplace(number, std::move(descriptor));
  }
}

Fd Inheritance::copy_of_file(std::uint64_t identity) const {
  const auto found = files.find(identity);
  if (found == files.end()) return {};
  return require(found->second.duplicate(), "take over a process");
}

Keeper::Keeper(const std::filesystem::path& state_dir)
    : directory_(open_fd(state_dir, O_DIRECTORY, "open")),
      lock_(lock_directory(directory_, state_dir)) {
  constexpr std::string_view kAction = "start the keeper process";
  // The keeper has limits of its own, and must be able to work in the daemon's fullest table.
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  Fd self = require(Fd::of_call(::syscall(SYS_pidfd_open, ::getpid(), 0)), kAction);
  // Like fork(), but the two go on sharing their descriptors.
  const long child = ::syscall(SYS_clone, CLONE_FILES | SIGCHLD, nullptr, nullptr, nullptr, 0);
  require(Status::of_call(child), kAction);
  if (child == 0) {
    keep(self, directory_, lock_.get());
    ::_exit(0);
  }
  // The table is shared, so closing it here would close it there.
  self.release();
  collect();
  std::ifstream ended(state_dir / kEndedName);
  for (std::uint64_t identity = 0; ended >> identity;) inherited_.ended.insert(identity);
}

void Keeper::collect() {
  // The directory's own path may be too long for a socket's address.
  Result<UnixSocket> socket = UnixSocket::connect(
      fmt::format("/proc/self/fd/{}/{}", directory_.get(), kSocketName), kTimeoutSeconds);
  if (!socket.ok()) return;
  predecessor_ = std::move(*socket);
  for (;;) {
    Handover message;
    auto received = predecessor_.receive(std::as_writable_bytes(std::span(&message, 1)));
    // A keeper leaves without a word once all its processes have ended.
    if (inherited_.userfaults.empty() &&
        (received.ok() ? received->size == 0 : received.status().code == ECONNRESET)) {
      return;
    }
    if (!received.ok() || received->size != sizeof message) {
      throw Error("the last fard's keeper process did not hand over; start fard again");
    }
    if (message.version != Handover{}.version) {
      throw Error(
          "programs of another release of far are running; start that release's fard, and "
          "end them before you upgrade");
    }
    if (message.number < 0) return;
    inherited_.add(message.number, std::move(received->descriptors[0]));
  }
}

void Keeper::finish_takeover() {
  ::unlinkat(directory_.get(), kSocketName, 0);
  ::unlinkat(directory_.get(), kEndedName, 0);
  send(predecessor_, {});
  predecessor_ = {};
  inherited_ = {};
}

}  // namespace far
