#pragma once

#include "proto/shim_content.h"
#include "proto/shim_regions.h"

/// The client's end of proto/shim_regions.h. It allocates nothing.
namespace far::shim {

/// A connection that has ended, or that fard refused, gives a reply with ECONNRESET.
inline RegionReply reply_in(std::span<const std::byte> packet) {
  RegionReply reply;
  if (decode(packet, reply)) return reply;
  reply.error = ECONNRESET;
  Refusal refusal;
  reply.reason.assign(decode(packet, refusal) ? refusal.reason.view()
                                              : "fard closed the connection; see its log");
  return reply;
}

inline RegionReply await_region_reply(int socket) {
  std::array<std::byte, std::max(sizeof(RegionReply), sizeof(Refusal))> packet{};
  ssize_t size = 0;
  // A reset comes once, before the reply, where fard has left some of our packets unread.
  for (int resets = 0; resets < 2; resets += errno == EINTR || errno == EAGAIN ? 0 : 1) {
    size = ::recv(socket, packet.data(), packet.size(), 0);
    if (size >= 0) break;
  }
  return reply_in(std::span(packet).first(std::max<ssize_t>(size, 0)));
}

/// These return a reply with no error, or the one with which fard gave up.
inline RegionReply send_region_content(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min(bytes.size(), kMostContent));
    const Status status = send_content(socket, piece);
    if (status.code == EPIPE || status.code == ECONNRESET) return await_region_reply(socket);
    if (status.code == EAGAIN) continue;
    if (!status.ok()) return {.error = status.code};
    bytes = bytes.subspan(piece.size());
  }
  return {};
}

template <typename Message>
RegionReply ask_about_region(int socket, const Message& message) {
  ssize_t sent = 0;
  do {
    sent = ::send(socket, &message, sizeof message, MSG_NOSIGNAL);
  } while (sent < 0 && (errno == EINTR || errno == EAGAIN));
  if (sent < 0 && errno != EPIPE && errno != ECONNRESET) return {.error = errno};
  return await_region_reply(socket);
}

}  // namespace far::shim
