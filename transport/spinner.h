#pragma once

#include <sched.h>

#include <chrono>

#include "base/clock.h"

namespace far::transport {

/// Decides whether a polling loop that has nothing to do goes round again or sleeps.
class Spinner {
 public:
  /// A worker moves before a node does, and so ends up beside the program that it serves.
  static constexpr unsigned kWorkerTolerance = 3;
  static constexpr unsigned kNodeTolerance = 10;

  /// A thread that has to share its core more than `tolerance` times in a short while tries
  /// another. Two that wait for each other must differ in that, or both would move.
  Spinner(Duration limit, unsigned tolerance) : limit_(limit), tolerance_(tolerance) {}

  void worked(Instant now) {
    until_ = now + limit_;
    if (!crowded_) next_yield_ = now + kYieldPeriod;
  }

  /// Offers the core to others now and then, and returns true, unless it is time to sleep.
  bool spin(Instant now) {
    if (now >= until_ || now < resume_) return false;
    if (now < next_yield_) return true;
    const Instant before = Clock::now();
    ::sched_yield();
    const Instant after = Clock::now();
    if (after - now > kLostSlice) lost_slice(after);
    crowded_ = after - before > kOthersRan;
    if (crowded_) shared_core(after);
    next_yield_ = crowded_ ? after : after + kYieldPeriod;
    return true;
  }

 private:
  /// A yield delays the next look, so a thread that has its core to itself makes few.
  static constexpr Duration kYieldPeriod = std::chrono::microseconds(25);
  static constexpr Duration kOthersRan = std::chrono::microseconds(3);
  static constexpr Duration kCountingPeriod = std::chrono::milliseconds(1);
  static constexpr Duration kLongestStay = std::chrono::milliseconds(8);
  static constexpr Duration kLostSlice = std::chrono::milliseconds(1);
  static constexpr Duration kShortestRest = std::chrono::milliseconds(2);
  static constexpr Duration kLongestRest = std::chrono::milliseconds(256);

  // The scheduler leaves two threads that keep yielding on one core, though another is idle.
  void shared_core(Instant now) {
    if (now - counted_since_ > kCountingPeriod) counted_since_ = now, shared_ = 0;
    if (++shared_ <= tolerance_ || now < next_move_) return;
    const bool again = now - next_move_ < 2 * kCountingPeriod;
    stay_ = again ? std::min(2 * stay_, kLongestStay) : kCountingPeriod / 2;
    next_move_ = now + stay_;
    shared_ = 0;

    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t others = allowed;
    CPU_CLR(::sched_getcpu(), &others);
    if (::sched_setaffinity(0, sizeof others, &others) == 0) {
      ::sched_setaffinity(0, sizeof allowed, &allowed);
    }
  }

  // A yield to a busy program loses a whole time slice, whereas a sleeper preempts it on waking.
  // So stop spinning, and for longer each time that it happens again soon.
  void lost_slice(Instant now) {
    const bool again = now - resume_ < 10 * kLostSlice;
    rest_ = again ? std::min(2 * rest_, kLongestRest) : kShortestRest;
    resume_ = now + rest_;
  }

  Duration limit_;
  unsigned tolerance_;
  bool crowded_ = false;
  Instant next_yield_;
  unsigned shared_ = 0;
  Instant counted_since_;
  Duration stay_{};
  Instant next_move_;
  Duration rest_ = kShortestRest;
  Instant until_;
  Instant resume_;
};

}  // namespace far::transport
