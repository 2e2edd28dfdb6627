#include "client/daemon/admission/network.h"

#include <arpa/inet.h>

#include "base/error.h"
#include "base/text.h"
#include "base/words.h"

namespace far {

Network Network::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string address(text.substr(0, slash));
  Network network;
  network.family_ = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
  const std::size_t all_bits = network.family_ == AF_INET ? 32 : 128;
  network.bits_ = all_bits;
  const bool sound = ::inet_pton(network.family_, address.c_str(), network.bytes_.data()) == 1;
  if (slash != std::string_view::npos) {
    network.bits_ = parse_number<std::size_t>(text.substr(slash + 1)).value_or(SIZE_MAX);
  }
  if (sound && network.bits_ <= all_bits) return network;
  throw Error(R"("{}" is not a network, such as 127.0.0.1 or 10.1.0.0/16)", printable(text));
}

bool Network::contains(const std::string& host) const {
  std::array<std::uint8_t, 16> bytes{};
  if (host.find('\0') != std::string::npos ||
      ::inet_pton(family_, host.c_str(), bytes.data()) != 1) {
    return false;
  }
  for (std::size_t bit = 0; bit < bits_; ++bit) {
    if (((bytes[bit / 8] ^ bytes_[bit / 8]) & (0x80U >> bit % 8)) != 0) return false;
  }
  return true;
}

}  // namespace far
