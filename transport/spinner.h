#pragma once

#include <cstdint>

#include "base/clock.h"

namespace far::transport {

/// Decides whether a polling loop that has nothing to do goes round again or sleeps, and moves its
/// thread off a core where it is in the way.
///
/// With a node on the same machine, a miss is quickest when the node has a core to itself and the
/// worker shares the program's. So a node leaves a core that anyone else keeps taking, and a worker
/// leaves one only if others run there while it waits for the node.
class Spinner {
 public:
  enum class Role : std::uint8_t { worker, node };

  Spinner(Duration limit, Role role) : limit_(limit), role_(role) {}

  void worked(Instant now);
  /// Offers the core to others now and then, and returns true, unless it is time to sleep.
  bool spin(Instant now);
  /// Lets a thread that was just woken run at once, if it is on this core. Returns false, and does
  /// nothing, if it is time to sleep.
  bool hand_over(Instant now);
  /// Like spin(), for a longer wait on a thread that is welcome to this core.
  bool stand_by(Instant now);
  /// Whether it does not poll at all for now, as on a busy host.
  bool is_resting(Instant now) const { return now < resume_ || limit_ == Duration{}; }

 private:
  bool may_spin(Instant now) const { return now < until_ && now >= resume_; }
  Instant yield(Instant now);
  void shared_core(Instant now, std::int64_t times);
  void lost_slice(Instant since, Instant now);

  Duration limit_;
  Role role_;
  Instant until_;
  Instant last_yield_;
  Instant next_yield_;

  bool crowded_ = false;
  std::int64_t switches_ = 0;
  std::int64_t shared_ = 0;
  Instant counted_since_;
  Duration stay_{};
  Instant next_move_;

  Duration lost_{};
  Duration rest_{};
  Instant resume_;
};

}  // namespace far::transport
