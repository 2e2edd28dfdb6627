#pragma once

#include "compiler/driver/clang_arguments.h"

namespace far::driver {

/// Replaces this process with `clang` and far's plugin, so that Clang's output, signals and exit
/// status need no passing on. Throws Error.
[[noreturn]] void become_clang(const std::string& clang, Arguments arguments);

}  // namespace far::driver
