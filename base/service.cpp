#include "base/service.h"

#include <sys/signalfd.h>

#include <tuple>

#include "base/error.h"
#include "base/limit_note.h"
#include "base/mailbox.h"

namespace far {

void name_limits_on_abort(std::string_view program) {
  std::signal(SIGXFSZ, SIG_IGN);
  const LimitNote limits = LimitNote::for_any();
  if (limits.view().empty()) return;
  static const std::string line = fmt::format("{}: error: aborted{}\n", program, limits.view());
  std::signal(SIGABRT, [](int number) {
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    std::signal(number, SIG_DFL);
    std::raise(number);
  });
}

std::string describe(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  return std::string(error.what()).append(LimitNote::for_any().view());
}

void announce_ready(int descriptor, std::string_view line) {
  if (descriptor < 0) return;
  const Fd owned(descriptor);
  const std::string text = std::string(line) + '\n';
  const Status status = Status::of_call(::write(descriptor, text.data(), text.size()));
  require(status, fmt::format("write to --ready-fd {}", descriptor));
}

sigset_t mask_signals(int how, std::initializer_list<int> numbers) {
  sigset_t set{};
  for (const int number : numbers) ::sigaddset(&set, number);
  ::pthread_sigmask(how, &set, nullptr);
  return set;
}

Signals::Signals() : Signals({SIGTERM, SIGINT}) {}

Signals::Signals(std::initializer_list<int> numbers) {
  const sigset_t set = mask_signals(SIG_BLOCK, numbers);
  fd_ = require(Fd::of_call(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)), "watch for signals");
  mask_signals(SIG_BLOCK, {SIGPIPE});
}

int Signals::wait() const {
  for (;;) {
    if (const auto number = wait_for(std::chrono::hours(1))) return *number;
  }
}

std::optional<int> Signals::wait_for(Duration timeout) const {
  sleep_on(std::array{fd_.get()}, Clock::now() + timeout);
  signalfd_siginfo received{};
  if (::read(fd_.get(), &received, sizeof received) < 0) return std::nullopt;
  return static_cast<int>(received.ssi_signo);
}

}  // namespace far
