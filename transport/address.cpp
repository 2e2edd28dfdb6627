#include "transport/address.h"

#include <netdb.h>

#include <cstring>

#include "base/error.h"

namespace far::transport {

std::optional<Address> Address::parse(const std::string& host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
  Address address;
  address.length_ = found->ai_addrlen;
  std::memcpy(&address.storage_, found->ai_addr, found->ai_addrlen);
  ::freeaddrinfo(found);
  return address;
}

Address Address::to_listen_on(const std::string& host) {
  const auto address = parse(host, 0);
  if (!address) throw Error("cannot listen on \"{}\": it is not a numeric address", host);
  return *address;
}

Address Address::of_socket(int socket) {
  Address address;
  require(Status::of_call(::getsockname(socket, address.get(), &address.length_)),
          "read a socket's address");
  return address;
}

std::uint16_t Address::port() const {
  return ntohs(family() == AF_INET ? v4().sin_port : v6().sin6_port);
}

bool Address::is_wildcard() const {
  if (family() == AF_INET) return v4().sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&v6().sin6_addr);
}

bool Address::is_loopback() const {
  if (family() == AF_INET) return ntohl(v4().sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&v6().sin6_addr);
}

}  // namespace far::transport
