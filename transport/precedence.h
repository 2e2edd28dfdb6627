#pragma once

#include "base/clock.h"
#include "base/scheduling.h"

namespace far::transport {

/// Lets a thread that has stopped polling, because its host is busy, run as soon as it wakes.
///
/// It runs at real-time priority if it may, but for at most three quarters of the time: jobs decide
/// how much work it has, and could otherwise starve all else on its core.
class Precedence {
 public:
  Precedence() = default;
  Precedence(Precedence&&) = delete;
  ~Precedence() { follow(false, Clock::now()); }

  /// Call it in each round of the thread's loop, before any polling.
  void follow(bool is_wanted, Instant now) {
    if (is_wanted ? now >= next_review_ : current_ != Scheduling::ordinary) review(is_wanted, now);
  }

 private:
  void review(bool is_wanted, Instant now);

  bool may_change_ = has_default_policy();
  bool may_raise_ = true;
  Scheduling current_ = Scheduling::ordinary;
  /// CPU time that it may still take at real-time priority.
  Duration credit_{};
  Duration used_then_{};
  Instant reviewed_at_;
  Instant next_review_;
};

}  // namespace far::transport
