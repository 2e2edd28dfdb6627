#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "transport/link.h"

namespace far::store {

/// Notices a link that has stopped answering. The data path only counts; check() reads the time.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kCheckInterval{50};
  static constexpr std::chrono::milliseconds kLate{250};

  void on_submit(transport::Operation operation) {
    Lane& lane = lanes_[static_cast<std::size_t>(operation)];
    if (lane.in_flight++ == 0) lane.moved = true;
  }
  void on_completion(transport::Operation operation) {
    Lane& lane = lanes_[static_cast<std::size_t>(operation)];
    --lane.in_flight;
    lane.moved = true;
  }
  bool idle() const {
    return lanes_[0].in_flight == 0 && lanes_[1].in_flight == 0 && lanes_[2].in_flight == 0;
  }
  bool late() const { return late_since_.has_value(); }

  /// Returns how long the link has been known to be late. That starts when it is noticed, so a
  /// pause of this process is not held against the node.
  Duration check(Instant now) {
    bool is_late = false;
    for (Lane& lane : lanes_) {
      if (std::exchange(lane.moved, false) || lane.in_flight == 0) lane.last_moved = now;
      is_late = is_late || now - lane.last_moved >= kLate;
    }
    late_since_ = is_late ? std::optional(late_since_.value_or(now)) : std::nullopt;
    return now - late_since_.value_or(now);
  }

 private:
  /// Each operation may have a connection of its own, which can stall alone.
  struct Lane {
    std::uint32_t in_flight = 0;
    bool moved = false;
    Instant last_moved;
  };

  std::array<Lane, 3> lanes_{};
  std::optional<Instant> late_since_;
};

}  // namespace far::store
