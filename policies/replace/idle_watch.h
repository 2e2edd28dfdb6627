#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/units.h"

namespace far {

/// Tells whether the lines that came one miss at a time are still used, while a loop wants their
/// room. Hits are unseen, so a few leave as samples, and hardly any of an idle set come back within
/// a few laps. Time is the count of pages that have arrived.
class IdleWatch {
 public:
  bool wants_sample() const { return trial_ ? trial_->samples < kSamples : now_ >= next_trial_; }
  void on_sample() {
    if (!trial_) trial_ = Trial{.began = now_};
    ++trial_->samples;
  }
  /// A line that had been missed and evicted is missed again.
  void on_return() {
    if (trial_) ++trial_->returns;
  }

  void on_arrival(Pages size, Pages lap) {
    now_ += size;
    if (!trial_ || now_ - trial_->began <= lap * patience_ + kJitter) return;
    if (trial_->returns < kFewestReturns) {
      idle_before_ = trial_->began;
      patience_ = std::min(patience_ * 2, kMostPatience);
    }
    trial_.reset();
    next_trial_ = now_ + lap;
  }
  bool is_idle(Pages age) const { return age + idle_before_ > now_; }

 private:
  static constexpr int kSamples = 32;
  /// A miss costs as much as streaming about 16 pages, so fewer returns do not pay for the room.
  static constexpr int kFewestReturns = kSamples / 16;
  static constexpr std::uint64_t kMostPatience = 16;
  static constexpr Pages kJitter = kChunkPages * 3;

  struct Trial {
    Pages began;
    int samples = 0;
    int returns = 0;
  };

  Pages now_;
  std::optional<Trial> trial_;
  Pages next_trial_;
  Pages idle_before_;
  /// In laps. It grows, or a set that is used every few passes would be thrown out each time.
  std::uint64_t patience_ = 2;
};

}  // namespace far
