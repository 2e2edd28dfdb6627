#pragma once

#include <cstdint>
#include <optional>

#include "base/units.h"

namespace far {

/// Tells whether a program is going round more data than fits. If so, its oldest streamed lines are
/// the next that it needs, and the one that it has just passed is the best to evict.
///
/// A loop shows when a line that left for its age is streamed again. The lines that are then spared
/// are used unseen, so now and then a few of them leave as a probe. If the program comes full
/// circle and the probe is not back, room is being wasted. Time is the count of pages evicted.
class LoopWatch {
 public:
  /// Why a line left. One that was just passed stays away for a whole lap.
  enum class Cause : std::uint8_t { other, age, just_passed, probe };
  /// What a line's return shows, once the program has really used it.
  enum class Sign : std::uint8_t { none, loop, full_circle };
  struct Verdict {
    Sign sign = Sign::none;
    /// It came back much sooner than most, or it is a sample and belongs with the spared.
    bool should_stay = false;
  };

  bool is_looping() const { return is_looping_; }
  /// The usual absence of a streamed line: about what does not fit.
  Pages lap() const { return lap_; }
  /// If a line is to leave as a probe, how far through the spared lines it lies, from 0 to 1.
  std::optional<double> wanted_sample() const;

  void on_eviction(Pages size, Cause cause);
  /// Pages that left as a probe have come back, prefetched or not.
  void on_sample_back(Pages size, Pages absence);
  /// A prefetched line has arrived.
  Verdict on_arrival(Pages size, std::optional<Pages> absence, Cause cause);
  /// Returns whether the probe has failed, which ends the loop.
  bool on_use(Sign sign);
  bool is_probing() const { return probe_.has_value(); }
  void end_probe();

 private:
  struct Probe {
    Pages began;
    bool is_wide = false;
    int samples_to_take = 0;
    Pages left;
    Pages returned;
    bool is_overdue = false;
    /// Lines that have since come full circle.
    int witnesses = 0;
  };

  bool left_since_probe(Pages absence) const { return probe_ && absence <= now_ - probe_->began; }

  bool is_looping_ = false;
  Pages now_;
  Pages lap_;
  std::optional<Probe> probe_;
  Pages probe_due_;
  /// The program has turned to other data, which calls for a wide probe at once.
  bool is_in_doubt_ = true;
  Pages calm_until_;
  std::uint32_t samples_ = 0;
};

}  // namespace far
