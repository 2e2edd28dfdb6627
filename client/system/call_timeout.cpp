#include "client/system/call_timeout.h"
#include "base/service.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <csignal>
#include <ctime>

namespace far {
namespace {

class ThreadTimer {
 public:
  ThreadTimer() = default;
  ThreadTimer(ThreadTimer&&) = delete;
  ~ThreadTimer() {
    if (made_) ::timer_delete(timer_);
  }

  /// Zero stops it.
  void repeat_every(Duration period) {
    if (!made_ && !make()) return;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(period);
    const timespec time{seconds.count(), std::chrono::nanoseconds(period - seconds).count()};
    const itimerspec setting{.it_interval = time, .it_value = time};
    ::timer_settime(timer_, 0, &setting, nullptr);
  }

 private:
  bool make() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    ::sigaction(SIGRTMIN, &action, nullptr);
    mask_signals(SIG_UNBLOCK, {SIGRTMIN});
    sigevent event{.sigev_signo = SIGRTMIN, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = ::gettid();
    made_ = ::timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
    return made_;
  }

  timer_t timer_{};
  bool made_ = false;
};

thread_local ThreadTimer thread_timer;

}  // namespace

CallTimeout::CallTimeout(Duration limit) { thread_timer.repeat_every(limit); }

CallTimeout::~CallTimeout() { thread_timer.repeat_every({}); }

bool lacks_nowait(const Fd& userfault) {
  // Too small for a message, so nothing is read.
  std::byte one{};
  const iovec buffer{&one, 1};
  return ::preadv2(userfault.get(), &buffer, 1, -1, RWF_NOWAIT) < 0 && errno == EOPNOTSUPP;
}

Result<std::size_t> read_with_timeout(const Fd& file, std::span<std::byte> buffer, Duration limit) {
  const CallTimeout call_timeout(limit);
  ssize_t size = ::read(file.get(), buffer.data(), buffer.size());
  // On a busy host the time can run out before a read that would not have waited.
  if (size < 0 && errno == EINTR) size = ::read(file.get(), buffer.data(), buffer.size());
  if (size >= 0) return static_cast<std::size_t>(size);
  const Status failure = Status::from_errno();
  if (failure.code == EINTR) ::fcntl(file.get(), F_SETFL, O_NONBLOCK);
  return failure.code == EAGAIN ? Result<std::size_t>(std::size_t{0}) : failure;
}

}  // namespace far
