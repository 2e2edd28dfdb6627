#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace far {

struct HostPort {
  /// A name or a numeric address, without brackets.
  std::string host;
  std::uint16_t port = 0;

  /// Reads "name:7000", "10.0.0.1:7000" or "[::1]:7000". Port 0 is allowed. Throws Error.
  static HostPort parse(std::string_view text);

  std::string text() const;
  /// Every numeric address of the family that the system prefers for this name, so that a host with
  /// both IPv4 and IPv6 appears once. May block. Throws Error.
  std::vector<HostPort> resolve_all() const;
  /// The first of those.
  HostPort resolved() const;
  /// Of a numeric address.
  bool is_loopback() const;
};

}  // namespace far
