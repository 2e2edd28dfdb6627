#pragma once

#include <algorithm>

#include "policies/phase_tracker.h"

namespace far {

/// How far a job is with the phases of its config. After a restart it starts again with none.
struct PhasePlan {
  /// A section's counts, as of the last look.
  struct Seen {
    std::uint64_t faults = 0;
    std::uint64_t mappings = 0;
    std::uint64_t unmappings = 0;
    std::uint64_t misses = 0;
    Pages moved;
    Duration stall{};
  };

  /// Another build of the program has other calling contexts, so such a section may stay empty for
  /// good. Its room is the others' until it matches.
  static bool lends_room(const SectionConfig& section) {
    return section.size && section.ways == 0 && section.match && !section.match->contexts.empty();
  }
  static bool is_called_for(const JobConfig& config) {
    return !config.phases.empty() || std::ranges::any_of(config.sections, lends_room);
  }

  explicit PhasePlan(const JobConfig& config)
      : tracker(config.phases), fixed(config.sections), seen(config.sections.size()) {}

  /// Takes the same config, read for another budget.
  void resize(const JobConfig& config) {
    tracker.resize(config.phases);
    fixed = config.sections;
  }

  /// Nothing for a section that follows demand.
  std::optional<Pages> size_of(std::size_t section, bool has_matched) const {
    const PhaseConfig* phase = tracker.current();
    const std::optional<Pages> size =
        phase != nullptr ? phase->sizes[section] : fixed[section].size;
    return has_matched || !lends_room(fixed[section]) ? size : std::min(*size, kSmallestShare);
  }

  PhaseTracker tracker;
  /// With the sizes that hold outside every phase.
  std::vector<SectionConfig> fixed;
  std::vector<Seen> seen;
  std::uint64_t marks_seen = 0;
  /// Sections that shrank still hold room that others were given.
  bool is_moving = false;
};

}  // namespace far
