#pragma once

#include "policies/config_types.h"
#include "policies/tuning/profile.h"

namespace far::tuning {

/// The objects of one section.
struct Group {
  std::vector<std::size_t> objects;
  Pattern pattern = Pattern::skewed;
  /// More room than this would not help it.
  std::optional<Pages> most;
  /// Zero for a group that goes by pages.
  Bytes short_line;

  bool streams() const { return pattern == Pattern::sequential || pattern == Pattern::strided; }
};

/// Gives the objects that stall the program most, or that could crowd them out, a group each, and
/// puts together those that are used alike. The first group has all the others. With
/// `short_lines`, those that would gain by them are kept apart.
std::vector<Group> group_objects(const Profile& profile, bool short_lines = false);

/// Whether it is read in order, and is too large to stay.
bool only_passes_through(const Profile& profile, const Group& group);

/// The sum of what a group's objects did in one stretch.
Use use_of(const Group& group, const Stretch& stretch);

/// Chooses all but the size, for a section that holds at least `room` whenever it is in use.
SectionConfig shape_section(const Profile& profile, const Group& group, Pages room,
                            Pages longest_line);

}  // namespace far::tuning
