#include "policies/tuning/grouping.h"

#include <algorithm>
#include <cctype>

#include "policies/config_values.h"

namespace far::tuning {
namespace {

constexpr std::size_t kMostGroups = 12;
/// To find the calling context of one allocation.
constexpr double kUnwindSeconds = 2e-6;

/// Whether a plan can give a section the name that the program has for `object`. Its phases write
/// names without quotes, and a config takes two that differ only in case for one.
bool is_nameable(const Profile& profile, const Object& object) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '_' || letter == '-');
  };
  const auto is_namesake = [&](const Object& other) {
    return config::same_word(other.section, object.section);
  };
  return std::ranges::all_of(object.section, is_plain) &&
         !config::same_word(object.section, "default") &&
         &*std::ranges::find_if(profile.objects, is_namesake) == &object;
}

bool deserves_section(const Profile& profile, const Object& object) {
  if (!object.section.empty() && !is_nameable(profile, object)) return false;
  double stall = 0;
  for (const Object& each : profile.objects) stall += each.stall;
  const bool matters = object.stall > stall / 100 || object.size >= amount(profile.budget) / 16;
  const double matching = object.rival_allocations * kUnwindSeconds;
  return object.context != 0 && matters && matching < std::max(object.stall / 2, stall / 100);
}

/// Filling new memory looks the same whatever is done with it later.
bool is_reused(const Use& use) { return use.active && use.footprint.used() > use.fresh / 2; }

/// Whether they are never alive together with only one of them in use.
bool keep_step(const Profile& profile, const Group& one, const Group& other) {
  return std::ranges::all_of(profile.stretches, [&](const Stretch& stretch) {
    const Use first = use_of(one, stretch);
    const Use second = use_of(other, stretch);
    return first.size == 0 || second.size == 0 || is_reused(first) == is_reused(second);
  });
}

const std::string& given_name(const Profile& profile, const Group& group) {
  return profile.objects[group.objects.front()].section;
}

bool may_share(const Profile& profile, const Group& one, const Group& other) {
  return one.pattern == other.pattern && one.short_line == other.short_line &&
         given_name(profile, one).empty() && given_name(profile, other).empty();
}

bool belong_together(const Profile& profile, const Group& one, const Group& other) {
  return (only_passes_through(profile, one) && only_passes_through(profile, other)) ||
         keep_step(profile, one, other);
}

/// The line for which the group's fetches would have cost least, if it is clearly the best.
Pages best_line(const Profile& profile, const Group& group, Pages longest) {
  PerLineSize costs{};
  for (const std::size_t object : group.objects) {
    for (std::size_t line = 0; line < kLineSizes; ++line) {
      costs[line] += profile.objects[object].lines[line] * profile.link.miss[line];
    }
  }
  std::size_t best = 0;
  for (std::size_t line = 1; line < kLineSizes && Pages{1ULL << line} <= longest; ++line) {
    if (costs[line] < costs[best] * 0.8) best = line;
  }
  return Pages{1ULL << best};
}

/// The last word of the nearest function that has a name. A wrapper that other objects came through
/// too says less than its caller does.
std::string name_for(const Profile& profile, const Object& object) {
  constexpr std::size_t kLongest = 24;
  constexpr std::size_t kNearest = 3;
  std::vector<Call> calls = object.own_calls(kNearest);
  std::ranges::stable_partition(calls, [&](const Call& call) {
    return std::ranges::none_of(profile.objects, [&](const Object& other) {
      return &other != &object &&
             std::ranges::count(other.calls, call.function, &Call::function) > 0;
    });
  });
  for (const Call& call : calls) {
    std::string name;
    for (const unsigned char letter : call.function.substr(call.function.rfind(':') + 1)) {
      if (letter < 128 && (std::isalnum(letter) != 0 || letter == '_')) {
        name += static_cast<char>(std::tolower(letter));
      }
    }
    if (!name.empty() && name != "default") return name.substr(0, kLongest);
  }
  return "object";
}

bool prefetching_helps(const Profile& profile, const Group& group) {
  return std::ranges::any_of(profile.stretches, [&](const Stretch& stretch) {
    return use_of(group, stretch).prefetched > 0.05;
  });
}

}  // namespace

std::vector<Group> group_objects(const Profile& profile, bool short_lines) {
  std::vector<Group> groups(1);
  std::size_t contexts = 0;
  for (std::size_t object = 0; object < profile.objects.size(); ++object) {
    const Group alone{.objects = {object},
                      .pattern = profile.pattern(object),
                      .short_line = short_lines ? profile.objects[object].short_line() : Bytes{}};
    if (profile.objects[object].context == 0) groups.front().short_line = alone.short_line;
    if (contexts == config_limits::kMostContexts ||
        !deserves_section(profile, profile.objects[object])) {
      groups.front().objects.push_back(object);
      continue;
    }
    ++contexts;
    const bool may_add = groups.size() < kMostGroups;
    const auto home = std::find_if(groups.begin() + 1, groups.end(), [&](const Group& group) {
      return may_share(profile, group, alone) &&
             (!may_add || belong_together(profile, group, alone));
    });
    if (home != groups.end()) {
      home->objects.push_back(object);
    } else if (may_add) {
      groups.push_back(alone);
    } else {
      groups.front().objects.push_back(object);
    }
  }
  return groups;
}

bool only_passes_through(const Profile& profile, const Group& group) {
  return group.streams() && profile.objects[group.objects.front()].size > amount(profile.budget);
}

Use use_of(const Group& group, const Stretch& stretch) {
  Use sum;
  for (const Use& use : stretch.uses) {
    if (!std::ranges::binary_search(group.objects, use.object)) continue;
    sum.size += use.size;
    sum.active = sum.active || use.active;
    sum.allocated = sum.allocated || use.allocated;
    sum.freed = sum.freed || use.freed;
    sum.fresh += use.fresh;
    sum.prefetched += use.prefetched * use.footprint.used();
    sum.footprint += use.footprint;
  }
  if (sum.footprint.used() > 0) sum.prefetched /= sum.footprint.used();
  return sum;
}

SectionConfig shape_section(const Profile& profile, const Group& group, Pages room,
                            Pages longest_line) {
  SectionMatch match{.min_size = Bytes{UINT64_MAX}};
  for (const std::size_t object : group.objects) {
    match.contexts.push_back(profile.objects[object].context);
    match.min_size = std::min(match.min_size, profile.objects[object].min_size);
  }
  SectionConfig section{.name = name_for(profile, profile.objects[group.objects.front()]),
                        .match = match};
  if (const std::string& name = given_name(profile, group); !name.empty()) section = {.name = name};
  if (!group.streams() && !prefetching_helps(profile, group)) section.prefetch = "none";
  if (group.short_line != Bytes{}) {
    // Hot rows can lie in pages that all look alike, so it keeps the policy that learns.
    section.short_lines = {group.short_line};
    return section;
  }
  section.line = best_line(profile, group, std::min(room / 16, longest_line));
  // Only where some pages are hotter than others is there anything for a policy to learn.
  if (group.pattern == Pattern::uniform || only_passes_through(profile, group)) {
    section.replace = "fifo";
  }
  return section;
}

}  // namespace far::tuning
