#pragma once

#include <optional>
#include <string_view>

#include "base/units.h"

namespace far {

/// Reads a binary size such as "4096", "512M", "1.5g", "2 GiB" or "2Gi", up to an exbibyte.
std::optional<Bytes> parse_size(std::string_view text);

}  // namespace far
