#pragma once

#include <sys/socket.h>

#include "base/fd.h"
#include "proto/shim_messages.h"

/// Bytes that are too many for one message go in packets of content, each after a Header.
namespace far::shim {

inline constexpr Header kContent{.kind = Kind::content};
inline constexpr std::size_t kMostContent = 64 * 1024UL;

/// Sends one packet, of up to kMostContent.
inline Status send_content(int socket, std::span<const std::byte> bytes) {
  std::array parts{iovec{const_cast<Header*>(&kContent), sizeof kContent},
                   iovec{const_cast<std::byte*>(bytes.data()), bytes.size()}};
  const msghdr packet{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return Status::of_call(TEMP_FAILURE_RETRY(::sendmsg(socket, &packet, MSG_NOSIGNAL)));
}

/// Empty if the packet is of another kind.
inline std::span<const std::byte> content_of(std::span<const std::byte> packet) {
  const bool is_content =
      packet.size() > sizeof(Header) && std::memcmp(packet.data(), &kContent, sizeof(Header)) == 0;
  return is_content ? packet.subspan(sizeof(Header)) : std::span<const std::byte>{};
}

}  // namespace far::shim
