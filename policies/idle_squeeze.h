#pragma once

#include <optional>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// Finds how little memory a job can do with. No accessed bits tell which pages are idle, so it
/// lowers a ceiling on the budget until the job stalls, and gives way when that costs too much.
class IdleSqueeze {
 public:
  struct Epoch {
    Duration length{};
    /// How long the job's faults waited in it.
    Duration stall{};
    Pages local;
    Pages floor;
    Pages fetched;
  };

  IdleSqueeze() = default;
  explicit IdleSqueeze(Pages first_ceiling) : ceiling_(first_ceiling) {}

  /// `stall_share` is the part of the time that the job may spend waiting, on average.
  void update(const Epoch& epoch, double stall_share);
  std::optional<Pages> ceiling() const { return ceiling_; }

 private:
  std::optional<Pages> ceiling_;
  Pages step_;
  /// The ceiling before the last step that cost too much, which is approached with care.
  Pages last_safe_;
  /// Seconds of stall beyond the share, which quiet epochs must make up for before the next step.
  /// It is negative after quiet ones.
  double debt_ = 0;
};

}  // namespace far
