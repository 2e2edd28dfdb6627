#include "memnode/data_address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"

namespace far::memnode {
namespace {

std::string text_of(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(family, address, text.data(), text.size());
}

/// Its first IPv4 address, or else its first IPv6 address that means the same to other machines.
std::string address_of_interface(const std::string& name) {
  ifaddrs* first = nullptr;
  require(Status::of_call(::getifaddrs(&first)), "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  std::string six;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_name != name) continue;
    if (entry->ifa_addr->sa_family == AF_INET) {
      return text_of(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr);
    }
    if (entry->ifa_addr->sa_family != AF_INET6 || !six.empty()) continue;
    const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
    if (!IN6_IS_ADDR_LINKLOCAL(&address)) six = text_of(AF_INET6, &address);
  }
  if (six.empty()) throw Error("--data-address: the interface {} has no address", printable(name));
  return six;
}

}  // namespace

std::string find_data_address(const std::string& name) {
  if (::if_nametoindex(name.c_str()) != 0) return address_of_interface(name);
  std::string address;
  try {
    address = HostPort{name}.resolve_all().front().host;
  } catch (const Error& error) {
    throw Error(R"(--data-address: "{}" is neither an interface nor a host, without a port: {})",
                printable(name), error.what());
  }
  if (address == "0.0.0.0" || address == "::" || address.find('%') != std::string::npos) {
    throw Error("--data-address: hosts cannot connect to {}; name one address or interface",
                address);
  }
  return address;
}

}  // namespace far::memnode
