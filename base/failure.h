#pragma once

#include "base/error.h"

namespace far {

/// An Error with the errno value that a program gets for it.
struct Failure : Error {
  template <typename... Args>
  Failure(int its_code, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), code(its_code) {}

  int code;
};

}  // namespace far
