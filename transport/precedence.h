#pragma once

#include "base/scheduling.h"

namespace far::transport {

/// Lets a thread that has stopped polling, because its host is busy, run as soon as it wakes.
///
/// It runs at real-time priority if it may. Jobs decide how much work it has, and could thus starve
/// the host. So a thread takes at most 3/4 of a core that way, and a daemon 3/8 of all its cores.
class Precedence {
 public:
  Precedence() = default;
  Precedence(Precedence&&) = delete;
  ~Precedence() { follow(false, Clock::now()); }

  /// Call it in each round of the thread's loop, before any polling.
  void follow(bool is_wanted, Instant now) {
    if (is_wanted != is_wanted_ || (is_wanted && now >= next_review_)) review(is_wanted, now);
  }

 private:
  void review(bool is_wanted, Instant now);

  int cores_ = allowed_cores();
  bool may_change_ = has_default_policy();
  bool may_raise_ = true;
  bool is_wanted_ = false;
  Scheduling current_ = Scheduling::ordinary;
  /// CPU time that it may still take at real-time priority.
  Duration credit_{};
  Duration used_then_{};
  Instant reviewed_at_ = Clock::now();
  Instant next_review_;
};

}  // namespace far::transport
