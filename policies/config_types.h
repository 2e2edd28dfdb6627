#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace far {

struct SectionMatch {
  Bytes min_size;
  Bytes max_size{UINT64_MAX};
  /// A function or module that allocates; empty matches any.
  std::string site;
  /// Calling contexts, of which the allocation must have one; none matches any.
  std::vector<std::uint64_t> contexts;
};

/// The cache that serves far_gather and far_scatter, in a section whose line is under a page.
struct ShortLines {
  /// Each lookup searches a whole set.
  static constexpr std::uint32_t kMostWays = 16;

  Bytes size;
  /// Zero leaves it to the pager.
  std::uint32_t ways = 0;
};

struct SectionConfig {
  /// Zero if it has none.
  Bytes short_line() const { return short_lines ? short_lines->size : Bytes{}; }
  /// As the file gives it.
  Bytes line_size() const { return short_lines ? short_lines->size : to_bytes(line); }

  std::string name;
  /// Without one, the section takes only what the program places there by name.
  std::optional<SectionMatch> match;
  /// Without one, the section shares what the others leave, following demand.
  std::optional<Pages> size;
  /// These two are for its pages. With `short_lines`, they keep their defaults.
  Pages line{1};
  /// Zero is fully associative.
  std::uint32_t ways = 0;
  std::optional<ShortLines> short_lines;
  /// The file gives its `line` or its `ways`, so compiled loops have no say in them.
  bool has_set_lines = false;
  /// Loops may run beside its pages, on nodes that allow it.
  bool offload = false;
  std::string replace = "s3-fifo";
  std::string prefetch = "auto";
};

/// Bit N stands for section N.
using SectionSet = std::uint32_t;

constexpr SectionSet only_section(std::size_t section) { return SectionSet{1} << section; }

/// How the budget is divided during one part of a program's run.
struct PhaseConfig {
  std::string name;
  SectionSet used = 0;
  /// For each section; nothing for one that follows demand.
  std::vector<std::optional<Pages>> sizes;
  /// The sections whose far pages are brought in when it starts, in this order.
  std::vector<std::size_t> fetch;
  /// The phases that are expected to follow, the likeliest first.
  std::vector<std::size_t> next;
  /// Where it is expected, it starts when one of these maps, or unmaps, memory.
  SectionSet on_alloc = 0;
  SectionSet on_free = 0;
};

struct JobConfig {
  Pages local;
  /// "default" comes first, then the others in the file's order, which is the order of matching.
  std::vector<SectionConfig> sections;
  std::vector<PhaseConfig> phases;
};

inline constexpr Bytes kSmallestBudget = mib(1);
/// One instruction can touch this many lines, so no section may hold fewer.
inline constexpr std::uint64_t kFewestSectionLines = 4;
/// Also what a section is left with in a phase that does not name it.
inline constexpr Pages kSmallestShare = to_pages(kib(64));

/// What must be left for a section that has no size.
inline Pages least_share(const SectionConfig& section) {
  return std::max(section.line * kFewestSectionLines, kSmallestShare);
}

/// What the messages between the shim and fard can carry.
namespace config_limits {
inline constexpr std::size_t kMostSections = 32;
inline constexpr std::size_t kMostContexts = 256;
inline constexpr std::size_t kMostPhases = 64;
inline constexpr std::size_t kLongestName = 255;
inline constexpr std::size_t kLongestText = 64 * 1024UL;
}  // namespace config_limits

}  // namespace far
