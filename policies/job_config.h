#pragma once

#include <string_view>

#include "policies/config_document.h"
#include "policies/config_types.h"

namespace far {

/// Where a budget comes from when the file is not the only source.
struct BudgetSources {
  /// From a flag or a variable; wins over the file.
  std::optional<Bytes> given;
  /// Used when neither says.
  Bytes fallback;
};

/// A TOML config, parsed once, since its sizes are worked out again whenever a budget changes.
class ConfigFile {
 public:
  /// Empty text is the default config. Throws Error, whose text starts with `name` and the line.
  ConfigFile(std::string_view text, std::string_view name);

  /// Checks it too, and throws likewise.
  JobConfig for_budget(BudgetSources budget) const;
  /// Whether it has a `local`.
  bool sets_budget() const;
  /// The smallest budget from `least` up that its sections fit in. They fit in `enough`.
  Bytes least_budget(Bytes least, Bytes enough) const;

 private:
  std::string name_;
  Setting root_;
};

}  // namespace far
