#pragma once

#include <map>

#include "policies/tuning/grouping.h"

namespace far::tuning {

/// The stretches in which the same groups are in use. A program may come back to one many times.
struct Phase {
  SectionSet used = 0;
  std::vector<std::size_t> stretches;
  /// How often each other phase followed it.
  std::map<std::size_t, int> followers;
  SectionSet on_alloc = 0;
  SectionSet on_free = 0;
};

/// In order of first appearance. A change that a PhaseTracker could not see starts no phase: one
/// where the program only stops using a group, and frees none. The first group is in no set.
std::vector<Phase> find_phases(const Profile& profile, const std::vector<Group>& groups);

/// The whole run as one phase.
Phase whole_run(const Profile& profile, const std::vector<Group>& groups);

}  // namespace far::tuning
