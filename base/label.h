#pragma once

#include <string>
#include <string_view>

namespace far {

std::string lower_case(std::string_view text);

/// The name of a machine or of a pool, in lower case. It is safe as a file's name. Throws Error.
std::string parse_label(std::string_view text);

}  // namespace far
