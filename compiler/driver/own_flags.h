#pragma once

#include <optional>

#include "compiler/driver/clang_arguments.h"

namespace far::driver {

struct OwnFlags {
  bool reports = false;
  std::optional<std::string> profile;
};

/// Removes the flags that start with --far-. Throws Error if one is unknown or incomplete.
OwnFlags take_own_flags(Arguments& arguments);

}  // namespace far::driver
