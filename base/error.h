#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>

#include "base/result.h"

namespace far {

/// A failure at start-up or on the control path. Its text names the thing, the cause and the cure.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

std::string describe(Status status);

/// Throws "cannot <action>: <cause>" unless `status` is success.
void require(Status status, std::string_view action);

template <typename T>
T require(Result<T> result, std::string_view action) {
  require(result.status(), action);
  return std::move(*result);
}

}  // namespace far
