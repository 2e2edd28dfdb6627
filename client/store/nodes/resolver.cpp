#include "client/store/nodes/resolver.h"

#include <netdb.h>

#include <array>
#include <memory>

#include "base/error.h"

namespace far {

std::vector<HostPort> resolve_all(const HostPort& name) {
  const auto check = [](int failure) {
    if (failure != 0) throw Error("{}", ::gai_strerror(failure));
  };
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  check(::getaddrinfo(name.host.c_str(), nullptr, &hints, &first));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  std::vector<HostPort> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family != first->ai_family) continue;
    std::array<char, NI_MAXHOST> numeric{};
    check(::getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric.data(), numeric.size(), nullptr,
                        0, NI_NUMERICHOST));
    addresses.push_back({numeric.data(), name.port});
  }
  return addresses;
}

}  // namespace far
