#pragma once

#include <array>
#include <string_view>

#include "base/units.h"

namespace far {

/// One entry of /proc/PID/smaps, which is read a line at a time. It allocates nothing.
class SmapsArea {
 public:
  /// Returns whether `line` completes an entry.
  bool read(std::string_view line);
  /// Whether VmFlags has these two letters.
  bool has(std::string_view flag) const;

  /// Of the latest heading, which is also a line of /proc/PID/maps.
  PageRange range;
  bool is_readable = false;
  bool private_anonymous = false;
  bool has_pages = false;

 private:
  std::array<char, 256> flags_{};
};

}  // namespace far
