#pragma once

#include <csignal>
#include <exception>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/fd.h"

/// How a daemon tells its starter that it serves, and how it is told to stop.
namespace far {

/// Writes `line` to the descriptor given by --ready-fd, and closes it. Does nothing for -1.
void announce_ready(int descriptor, std::string_view line);

/// Blocks or unblocks these for the calling thread, and returns them as a set.
sigset_t mask_signals(int how, std::initializer_list<int> numbers);

/// Turns signals into something to wait for, by blocking them. Make it before any thread starts,
/// so that all threads inherit the block. SIGPIPE is blocked too, so such writes just fail.
class Signals {
 public:
  /// SIGTERM and SIGINT.
  Signals();
  Signals(std::initializer_list<int> numbers);

  /// Returns the number of the next signal.
  int wait() const;
  std::optional<int> wait_for(Duration timeout) const;
  /// Readable while a signal is pending.
  const Fd& fd() const { return fd_; }

 private:
  Fd fd_;
};

/// Where `ulimit` limits sizes, says so if this process aborts, as gRPC does without a word when it
/// is refused a thread. A limit on files then fails the call, as a full disk does.
void name_limits_on_abort(std::string_view program);
/// Its text. The standard library's exceptions name no limit, so those that are set are added.
std::string describe(const std::exception& error);

}  // namespace far
