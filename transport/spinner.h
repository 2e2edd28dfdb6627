#pragma once

#include <sched.h>

#include <chrono>

#include "base/clock.h"

namespace far::transport {

/// Decides whether a polling loop that has nothing to do goes round again or sleeps.
class Spinner {
 public:
  explicit Spinner(Duration limit) : limit_(limit) {}

  void worked(Instant now) { until_ = now + limit_; }

  /// Offers the core to others, and returns true, unless it is time to sleep.
  bool spin(Instant now) {
    if (now >= until_ || now < resume_) return false;
    ::sched_yield();
    const Instant after = Clock::now();
    if (after - now > kLostSlice) lost_slice(after);
    return true;
  }

 private:
  static constexpr Duration kLostSlice = std::chrono::milliseconds(1);
  static constexpr Duration kShortestRest = std::chrono::milliseconds(2);
  static constexpr Duration kLongestRest = std::chrono::milliseconds(256);

  // A yield to a busy program loses a whole time slice, whereas a sleeper preempts it on waking.
  // So stop spinning, and for longer each time that it happens again soon.
  void lost_slice(Instant now) {
    const bool again = now - resume_ < 10 * kLostSlice;
    rest_ = again ? std::min(2 * rest_, kLongestRest) : kShortestRest;
    resume_ = now + rest_;
  }

  Duration limit_;
  Duration rest_ = kShortestRest;
  Instant until_;
  Instant resume_;
};

}  // namespace far::transport
