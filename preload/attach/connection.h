#pragma once

#include "base/unix_socket.h"
#include "base/userfault.h"
#include "preload/attach/fork_guard.h"
#include "preload/kernel.h"
#include "preload/report.h"
#include "proto/shim_channel.h"
#include "proto/shim_messages.h"

namespace far::shim {

/// The shim's end of fard's socket. A call that fails says why in `problem()`.
class Connection {
 public:
  enum class Failure : std::uint8_t {
    /// Trying again is pointless.
    final,
    /// There is no socket, or no permission.
    unreachable,
    /// A daemon was there, and may be restarting.
    interrupted,
  };

  /// Only finds out whether a daemon listens.
  bool dial();
  /// Opens or joins the job, and learns its rules.
  bool greet();
  /// Opens or joins the job, and leaves a connection open for the programs that this one runs.
  bool leave_pass();
  /// After greet(), gives fard a new userfaultfd.
  bool attach(PageNumber identity);
  /// Connects as a process that fard knows.
  bool resume(const Token& token);
  bool resume() { return resume(token_); }
  /// After any of those, makes a fork gate unless fard has one.
  bool open_gate(PageNumber identity);
  /// Then gives fard what it needs to guard forks. A nudge that comes meanwhile is lost.
  bool guard_forks();

  /// Repeats `attempt` for up to `seconds`, while its failure is `worst` or milder.
  template <typename Attempt>
  bool persist(std::int64_t seconds, Failure worst, Attempt attempt) {
    constexpr long kLongestPauseUs = 50'000;
    const std::int64_t deadline = kernel::now_ms() + seconds * 1000;
    for (long pause_us = 1000; !attempt(); pause_us = std::min(pause_us * 2, kLongestPauseUs)) {
      if (failure_ < worst || kernel::now_ms() >= deadline) return false;
      kernel::sleep_us(pause_us);
    }
    return true;
  }

  /// Waits for a nudge or a hint, with `signal_mask` in force meanwhile. EAGAIN is a time-out, and
  /// any other failure means that the daemon has gone.
  Status wait(long milliseconds, std::uint64_t signal_mask);
  void nudge() const;

  std::string_view problem() const { return problem_.view(); }
  Failure failure() const { return failure_; }
  Channel& channel() const { return *channel_; }
  const Userfault& heap() const { return heap_; }
  const Fd& device() const { return device_; }

 private:
  bool fail(std::initializer_list<std::string_view> parts, Failure kind = Failure::final);
  bool dial_main_socket();
  bool dial_open_socket();
  bool say_hello(Welcome& welcome);
  bool read_config(Hello& hello);
  template <typename Reply>
  bool exchange(std::span<const std::byte> request, std::span<const int> descriptors, Reply& reply,
                UnixSocket::Received& received);
  bool take_attachment(std::span<const std::byte> request, std::span<const int> descriptors);

  UnixSocket socket_;
  Fd device_;
  Fd bell_;
  /// If the last one closed, missing pages would read as zeros.
  Userfault heap_;
  ForkGuard guard_;
  Fd channel_memory_;
  Channel* channel_ = nullptr;
  Token token_{};
  Token job_key_{};
  /// It has only the socket that is open to all.
  bool shut_out_ = false;
  std::int64_t first_refused_ms_ = 0;
  bool has_gate_ = false;
  MessageBuffer problem_;
  Failure failure_ = Failure::final;
};

}  // namespace far::shim
