#pragma once

#include "policies/tuning/phases.h"

namespace far::tuning {

/// The decisions that a profile cannot settle, and that trial runs do.
struct Choices {
  enum class StreamRoom : std::uint8_t { by_pace, little, much };

  bool phases = true;
  /// Otherwise every section follows demand, and there are no phases.
  bool sizes = true;
  Pages longest_line = kChunkPages;
  StreamRoom stream_room = StreamRoom::by_pace;
  /// Streams get the simplest cache there is: direct-mapped.
  bool direct_streams = false;
  /// For the objects that Object::short_line() marks. A plan that has any has no phases.
  bool short_lines = false;
};

struct Plan {
  /// Its sections are those of `groups`, and its phases those of `phases`, in the same order.
  JobConfig config;
  std::vector<Group> groups;
  std::vector<Phase> phases;
  /// Whether the integer program chose every size.
  bool exact = true;

  bool is_default() const { return config.sections.size() == 1 && !config.sections[0].short_lines; }
};

/// The plan that changes nothing.
Plan default_plan(const Profile& profile);
Plan make_plan(const Profile& profile, const Choices& choices);

}  // namespace far::tuning
