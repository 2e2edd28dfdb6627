#pragma once

#include <optional>
#include <string_view>

#include "base/units.h"

namespace far {

/// Reads a binary size such as "4096", "512M", "1.5g", "2 GiB" or "2Gi", up to an exbibyte.
std::optional<Bytes> parse_size(std::string_view text);

struct Percentage {
  double fraction() const { return millionths / 1e6; }
  auto operator<=>(const Percentage&) const = default;

  std::uint32_t millionths = 0;
};

constexpr Percentage percent(std::uint32_t count) { return {count * 10'000}; }

/// Reads one such as "5", "0.5%" or "10 %", up to `most`. Decimals beyond four are rounded up.
std::optional<Percentage> parse_percentage(std::string_view text, Percentage most);

}  // namespace far
