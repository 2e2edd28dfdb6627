#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace far {

/// A range of IPv4 or IPv6 addresses.
class Network {
 public:
  /// Reads "10.1.0.0/16", "fd00::/8" or one address. Throws Error.
  static Network parse(std::string_view text);

  /// False for a name.
  bool contains(const std::string& host) const;

 private:
  int family_ = 0;
  std::array<std::uint8_t, 16> bytes_{};
  std::size_t bits_ = 0;
};

}  // namespace far
