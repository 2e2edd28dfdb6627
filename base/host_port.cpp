#include "base/host_port.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/words.h"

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
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) throw Error("\"{}\" does not end in a port number up to 65535", text);
  return {std::string(host), *port};
}

std::string HostPort::text() const {
  const bool bracketed = host.find(':') != std::string::npos;
  return fmt::format("{}:{}", bracketed ? '[' + host + ']' : host, port);
}

std::vector<HostPort> HostPort::resolve_all() const {
  const auto check = [](int failure) {
    if (failure != 0) throw Error("{}", ::gai_strerror(failure));
  };
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  check(::getaddrinfo(host.c_str(), nullptr, &hints, &first));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  std::vector<HostPort> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family != first->ai_family) continue;
    std::array<char, NI_MAXHOST> numeric{};
    check(::getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric.data(), numeric.size(), nullptr,
                        0, NI_NUMERICHOST));
    addresses.push_back({numeric.data(), port});
  }
  return addresses;
}

HostPort HostPort::resolved() const {
  try {
    return resolve_all().front();
  } catch (const Error& error) {
    throw Error("cannot resolve \"{}\": {}", host, error.what());
  }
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
