#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "client/store/nodes/request_tag.h"

namespace far::store {

/// Notices a link that has stopped answering. The data path only counts; check() reads the time.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kCheckInterval{50};
  static constexpr std::chrono::milliseconds kLate{250};

  void on_submit(RequestTag request) {
    Lane& lane = lane_of(request);
    ++in_flight_;
    if (lane.in_flight++ == 0) lane.moved = true;
  }
  void on_completion(RequestTag request) {
    Lane& lane = lane_of(request);
    --in_flight_;
    --lane.in_flight;
    lane.moved = true;
  }
  bool idle() const { return in_flight_ == 0; }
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
  /// Each operation of each mover may have a connection of its own, which can stall alone.
  struct Lane {
    std::uint32_t in_flight = 0;
    bool moved = false;
    Instant last_moved;
  };

  static constexpr std::size_t kOperations = 3;

  Lane& lane_of(RequestTag request) {
    return lanes_[static_cast<std::size_t>(request.mover) * kOperations +
                  static_cast<std::size_t>(request.operation)];
  }

  std::array<Lane, (Movers::kMost + 1) * kOperations> lanes_{};
  std::size_t in_flight_ = 0;
  std::optional<Instant> late_since_;
};

}  // namespace far::store
