#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "base/clock.h"
#include "base/fd.h"

/// How a daemon tells its starter that it serves, and how it is told to stop.
namespace far {

/// Writes `line` to the descriptor given by --ready-fd, and closes it. Does nothing for -1.
void announce_ready(int descriptor, std::string_view line);

/// Turns signals into something to wait for, by blocking them. Make it before any thread starts,
/// so that all threads inherit the block. SIGPIPE is blocked too, so such writes just fail.
class Signals {
 public:
  /// SIGTERM and SIGINT.
  Signals();
  Signals(std::initializer_list<int> numbers);

  /// Returns the number of the next signal.
  int wait() const;
  std::optional<int> wait_for(Duration patience) const;
  /// Readable while a signal is pending.
  const Fd& fd() const { return fd_; }

 private:
  Fd fd_;
};

}  // namespace far
