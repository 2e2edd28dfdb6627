#include "client/system/untrusted_socket.h"

#include <sys/socket.h>

#include <cstring>

#include "client/system/call_timeout.h"

namespace far {
namespace {

/// The kernel closes descriptors that nobody takes on the way out of the call. Once a signal is
/// pending none of them lingers, however many there are.
constexpr Duration kLongestLinger = std::chrono::microseconds(200);
/// The kernel's limit for one message. With room for all, it closes none of them for us.
constexpr std::size_t kMostSent = 253;
constexpr std::size_t kLongestBacklog = 1024;
/// SO_PASSRIGHTS, which Debian 12's headers lack.
constexpr int kPassRights = 83;

}  // namespace

UntrustedSocket::~UntrustedSocket() {
  if (!valid()) return;
  const CallTimeout call_timeout(kLongestLinger);
  socket_ = {};
}

void UntrustedSocket::send_last(std::span<const std::byte> message) const {
  ::shutdown(fd().get(), SHUT_RD);
  // Closing with a message unread would give the peer an error in place of ours.
  skip();
  static_cast<void>(send(message));
}

Result<UntrustedSocket::Peeked> UntrustedSocket::peek(std::span<std::byte> buffer) const {
  iovec body{buffer.data(), buffer.size()};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1};
  const ssize_t size = ::recvmsg(fd().get(), &header, MSG_PEEK);
  if (size < 0) return Status::from_errno();
  if ((header.msg_flags & MSG_TRUNC) != 0) return Status{EMSGSIZE};
  return Peeked{static_cast<std::size_t>(size), (header.msg_flags & MSG_CTRUNC) != 0};
}

void UntrustedSocket::skip() const {
  const CallTimeout call_timeout(kLongestLinger);
  std::byte first{};
  ::recv(fd().get(), &first, 1, MSG_DONTWAIT);
}

Result<UntrustedSocket::Received> UntrustedSocket::receive(std::span<std::byte> buffer,
                                                           std::uint32_t user) const {
  if (UntrustedFd::backlog(user) > kLongestBacklog) return Status{EMFILE};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int) * kMostSent)> control{};
  iovec body{buffer.data(), buffer.size()};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  const ssize_t size = ::recvmsg(fd().get(), &header, MSG_CMSG_CLOEXEC);
  if (size < 0) return Status::from_errno();

  Received received{.size = static_cast<std::size_t>(size)};
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  const bool has_rights =
      rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS;
  const std::size_t count = has_rights ? (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
  for (std::size_t at = 0; at < count; ++at) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights) + at * sizeof(int), sizeof(int));
    UntrustedFd untrusted(Fd(number), user);
    if (at < received.descriptors.size()) received.descriptors[at] = std::move(untrusted);
  }
  if (count > received.descriptors.size() || (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    return Status{EMSGSIZE};
  }
  return received;
}

void forbid_descriptors(const UnixSocket& listener) {
  const int allowed = 0;
  ::setsockopt(listener.fd().get(), SOL_SOCKET, kPassRights, &allowed, sizeof allowed);
}

}  // namespace far
