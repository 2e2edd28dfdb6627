#pragma once

#include <string_view>

#include "policies/config_types.h"

namespace far {

/// Where a budget comes from when the file is not the only source.
struct BudgetSources {
  /// From a flag or a variable; wins over the file.
  std::optional<Bytes> given;
  /// Used when neither says.
  Bytes fallback;
};

/// Reads and checks a TOML config; empty text is the default one. Throws Error, whose text starts
/// with `file_name` and the line.
JobConfig parse_job_config(std::string_view text, std::string_view file_name, BudgetSources budget);

/// Whether the config has a `local`. One that cannot be read has none.
bool sets_budget(std::string_view text);
/// The smallest budget from `least` up that the config's sections fit in. They fit in `enough`.
Bytes least_budget(std::string_view text, Bytes least, Bytes enough);

}  // namespace far
