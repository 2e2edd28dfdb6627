#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

namespace far::transport {

/// An IPv4 or IPv6 address and a port.
class Address {
 public:
  /// Takes numbers only, so it never waits for DNS.
  static std::optional<Address> parse(const std::string& host, std::uint16_t port);
  /// For a server that picks its own port. Throws Error.
  static Address to_listen_on(const std::string& host);
  /// Where a socket is bound. Throws Error.
  static Address of_socket(int socket);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }
  int family() const { return storage_.ss_family; }
  std::uint16_t port() const;
  bool is_wildcard() const;
  bool is_loopback() const;

 private:
  const sockaddr_in& v4() const { return reinterpret_cast<const sockaddr_in&>(storage_); }
  const sockaddr_in6& v6() const { return reinterpret_cast<const sockaddr_in6&>(storage_); }

  sockaddr_storage storage_{};
  socklen_t length_ = sizeof storage_;
};

}  // namespace far::transport
