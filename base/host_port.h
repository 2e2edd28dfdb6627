#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace far {

struct HostPort {
  /// A name or a numeric address, without brackets.
  std::string host;
  std::uint16_t port = 0;

  /// Reads "name:7000", "10.0.0.1:7000" or "[::1]:7000". Port 0 is allowed. Throws Error.
  static HostPort parse(std::string_view text);

  std::string text() const;
  /// With the host's first numeric address in place of a name. May block. Throws Error.
  HostPort resolved() const;
  /// Of a numeric address.
  bool is_loopback() const;
};

}  // namespace far
