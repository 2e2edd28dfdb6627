#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/clock.h"
#include "policies/config_types.h"

namespace far {

/// Tells which phase of its plan a program is in, from what the program does. The time serves only
/// to notice a plan that does not suit the program. Each on_ call returns whether current()
/// changed.
class PhaseTracker {
 public:
  /// Faults for so many pages, in a section that the phase does not use, end the phase.
  static constexpr Pages kCue{8};

  explicit PhaseTracker(std::vector<PhaseConfig> phases);

  /// Null before the first phase, and once the plan is given up.
  const PhaseConfig* current() const { return current_ ? &phases_[*current_] : nullptr; }
  std::optional<std::size_t> current_index() const { return current_; }
  bool has_given_up() const { return hasty_changes_ >= kMostHastyChanges; }
  std::uint64_t changes() const { return changes_; }
  /// Whether any phase uses it.
  bool is_planned(std::size_t section) const { return (planned_ & only_section(section)) != 0; }

  /// What has happened in a section since the last look.
  struct Activity {
    std::uint64_t misses = 0;
    /// Fetched or evicted.
    Pages moved;
    /// Of the faults that were answered, added up.
    Duration stall{};
  };
  /// To be told before on_faults().
  void note(Activity activity, Instant now);

  bool on_faults(std::size_t section, Pages pages, Instant now);
  bool on_alloc(std::size_t section, Instant now);
  bool on_free(std::size_t section, Instant now);
  bool on_mark(std::string_view name);

 private:
  static constexpr int kMostHastyChanges = 16;

  /// Since the present phase began.
  struct Tally {
    Pages moved;
    Duration waited{};
    /// The time before this has been counted, or nobody waited in it.
    Instant settled;
    bool is_waiting = false;
  };

  std::optional<std::size_t> phase_using(SectionSet sections) const;
  bool on_mapping(std::size_t section, SectionSet PhaseConfig::*cue, Instant now);
  bool has_only_waited(Instant now) const;
  void enter(std::size_t phase);

  std::vector<PhaseConfig> phases_;
  SectionSet planned_ = 0;
  std::optional<std::size_t> current_;
  std::array<Pages, config_limits::kMostSections> unexpected_{};
  SectionSet last_cue_ = 0;
  Instant entered_;
  Tally tally_;
  int hasty_changes_ = 0;
  std::uint64_t changes_ = 0;
};

}  // namespace far
