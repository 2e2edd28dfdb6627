#pragma once

#include <fmt/format.h>

#include "base/text.h"

namespace far::cli {

/// One line for the user, on standard error.
template <typename... Values>
void tell(fmt::format_string<Values...> text, Values&&... values) {
  fmt::print(stderr, "far: {}\n", printable(fmt::format(text, std::forward<Values>(values)...)));
}

}  // namespace far::cli
