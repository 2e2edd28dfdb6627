#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/units.h"

namespace far {

/// "96 MiB", "1.5 GiB", "512 B".
std::string format_size(Bytes size);

/// Replaces control characters with escapes, so that users' text cannot forge a line of output.
std::string printable(std::string_view text);

/// The candidate that `word` is most likely a slip for, ignoring case. Empty if none is close.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

std::string lower_case(std::string_view text);

/// The name of a machine or of a pool, in lower case. It is safe as a file's name. Throws Error.
std::string parse_label(std::string_view text);

}  // namespace far
