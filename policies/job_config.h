#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace far {

struct SectionMatch {
  Bytes min_size;
  Bytes max_size{UINT64_MAX};
  /// A function or module that allocates; empty matches any.
  std::string site;
};

struct SectionConfig {
  std::string name;
  /// Without one, the section takes only what the program places there by name.
  std::optional<SectionMatch> match;
  /// Without one, the section shares what the others leave, following demand.
  std::optional<Pages> size;
  Pages line{1};
  /// Zero is fully associative.
  std::uint32_t ways = 0;
  std::string replace = "s3-fifo";
  std::string prefetch = "auto";
};

struct JobConfig {
  Pages local;
  /// "default" comes first, then the others in the file's order, which is the order of matching.
  std::vector<SectionConfig> sections;
};

/// Where a budget comes from when the file is not the only source.
struct BudgetSources {
  /// From a flag or a variable; wins over the file.
  std::optional<Bytes> given;
  /// Used when neither says.
  Bytes fallback;
};

inline constexpr Bytes kSmallestBudget = mib(1);
/// One instruction can touch this many lines, so no section may hold fewer.
inline constexpr std::uint64_t kFewestSectionLines = 4;

/// What the messages between the shim and fard can carry.
namespace config_limits {
inline constexpr std::size_t kMostSections = 32;
inline constexpr std::size_t kLongestName = 255;
inline constexpr std::size_t kLongestText = 64 * 1024UL;
}  // namespace config_limits

/// Reads and checks a TOML config; empty text is the default one. Throws Error, whose text starts
/// with `file_name` and the line.
JobConfig parse_job_config(std::string_view text, std::string_view file_name, BudgetSources budget);

/// Whether the config has a `local`. One that cannot be read has none.
bool sets_budget(std::string_view text);
/// The smallest budget from `least` up that the config's sections fit in. They fit in `enough`.
Bytes least_budget(std::string_view text, Bytes least, Bytes enough);

}  // namespace far
