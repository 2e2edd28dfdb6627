#pragma once

#include <sys/syscall.h>

#include <csignal>

#include "preload/kernel.h"

namespace far::shim::loops {

/// Keeps handlers waiting while a thread holds lines, since they would not see its stores. Signals
/// with no handler stay as they are, so most programs make no system call here.
class HeldSignals {
 public:
  /// Call it before the action is set.
  static void note_action(int number, sighandler_t handler) {
    if (number < 1 || number > 64 || handler == SIG_DFL || handler == SIG_IGN) return;
    handled.fetch_or(bit(number) & ~(bit(SIGSEGV) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGILL) |
                                     bit(SIGTRAP) | bit(SIGSYS)));
  }

  void hold() {
    held_ = handled.load(std::memory_order_relaxed);
    held_ &= ~change(SIG_BLOCK);
  }
  void release() const { change(SIG_UNBLOCK); }

 private:
  static constexpr std::uint64_t bit(int number) { return 1ULL << (number - 1U); }

  /// Returns the old mask.
  std::uint64_t change(int how) const {
    std::uint64_t old = 0;
    if (held_ != 0) {
      kernel::call(SYS_rt_sigprocmask, how, reinterpret_cast<long>(&held_),
                   reinterpret_cast<long>(&old), sizeof old);
    }
    return old;
  }

  /// But for those of faults, which the kernel would answer with a kill if they were blocked.
  static inline constinit std::atomic<std::uint64_t> handled = 0;
  std::uint64_t held_;
};

}  // namespace far::shim::loops
