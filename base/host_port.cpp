#include "base/host_port.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <charconv>
#include <memory>

#include "base/error.h"

namespace far {

HostPort HostPort::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string_view::npos || host.empty() ||
      host.find_first_of(bracketed ? "[]/ " : "[]/ :") != std::string_view::npos) {
    throw Error("\"{}\" is not HOST:PORT, such as 10.0.0.1:7000 or [::1]:7000", text);
  }
  HostPort address{.host = std::string(host)};
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data() + colon + 1, end, address.port);
  if (failure != std::errc{} || stop != end) {
    throw Error("\"{}\" does not end in a port number up to 65535", text);
  }
  return address;
}

std::string HostPort::text() const {
  const bool bracketed = host.find(':') != std::string::npos;
  return fmt::format("{}:{}", bracketed ? '[' + host + ']' : host, port);
}

HostPort HostPort::resolved() const {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  int failure = ::getaddrinfo(host.c_str(), nullptr, &hints, &found);
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  std::array<char, NI_MAXHOST> numeric{};
  if (failure == 0) {
    failure = ::getnameinfo(found->ai_addr, found->ai_addrlen, numeric.data(), numeric.size(),
                            nullptr, 0, NI_NUMERICHOST);
  }
  if (failure != 0) throw Error("cannot resolve \"{}\": {}", host, ::gai_strerror(failure));
  return {numeric.data(), port};
}

bool HostPort::is_loopback() const {
  in_addr four{};
  if (::inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  in6_addr six{};
  return ::inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

}  // namespace far
