#include "policies/tuning/phases.h"

#include <algorithm>
#include <bit>

namespace far::tuning {
namespace {

constexpr std::size_t kMostPhases = 24;

struct SectionUse {
  SectionSet used = 0;
  SectionSet allocated = 0;
  SectionSet freed = 0;
};

SectionUse sets_of(const Stretch& stretch, const std::vector<Group>& groups) {
  SectionUse sets;
  for (std::size_t group = 1; group < groups.size(); ++group) {
    const Use use = use_of(groups[group], stretch);
    if (use.active) sets.used |= only_section(group);
    if (use.allocated) sets.allocated |= only_section(group);
    if (use.freed) sets.freed |= only_section(group);
  }
  return sets;
}

std::vector<Phase> follow(const std::vector<SectionUse>& stretches) {
  std::vector<Phase> phases;
  std::optional<std::size_t> current;
  for (std::size_t stretch = 0; stretch < stretches.size(); ++stretch) {
    const SectionUse& sets = stretches[stretch];
    const SectionSet before = current ? phases[*current].used : 0;
    const SectionSet joined = sets.used & ~before;
    const SectionSet freed = sets.used == 0 ? 0 : sets.freed & before & ~sets.used;
    if (!current || joined != 0 || freed != 0) {
      const auto next = static_cast<std::size_t>(
          std::ranges::find(phases, sets.used, &Phase::used) - phases.begin());
      if (next == phases.size()) phases.push_back({.used = sets.used});
      if (current) ++phases[*current].followers[next];
      phases[next].on_alloc |= sets.allocated & joined;
      if (joined == 0) phases[next].on_free |= freed;
      current = next;
    }
    phases[*current].stretches.push_back(stretch);
  }
  return phases;
}

/// Makes the two phases that differ least into one.
void merge_most_similar(const std::vector<Phase>& phases, std::vector<SectionUse>& stretches) {
  std::pair<SectionSet, SectionSet> best{0, ~SectionSet{0}};
  for (std::size_t one = 0; one < phases.size(); ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      if (std::popcount(phases[one].used ^ phases[other].used) <
          std::popcount(best.first ^ best.second)) {
        best = {phases[one].used, phases[other].used};
      }
    }
  }
  for (SectionUse& sets : stretches) {
    if (sets.used == best.first || sets.used == best.second) sets.used = best.first | best.second;
  }
}

}  // namespace

std::vector<Phase> find_phases(const Profile& profile, const std::vector<Group>& groups) {
  std::vector<SectionUse> stretches;
  for (const Stretch& stretch : profile.stretches) stretches.push_back(sets_of(stretch, groups));
  for (;;) {
    std::vector<Phase> phases = follow(stretches);
    if (phases.size() <= kMostPhases) return phases;
    merge_most_similar(phases, stretches);
  }
}

Phase whole_run(const Profile& profile, const std::vector<Group>& groups) {
  Phase phase;
  for (std::size_t group = 1; group < groups.size(); ++group) phase.used |= only_section(group);
  for (std::size_t stretch = 0; stretch < profile.stretches.size(); ++stretch) {
    phase.stretches.push_back(stretch);
  }
  return phase;
}

}  // namespace far::tuning
