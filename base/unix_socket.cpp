#include "base/unix_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>

namespace far {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * UnixSocket::kMostDescriptors)> bytes{};
};

Result<sockaddr_un> address_of(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return Status{ENOENT};
  if (path.size() >= sizeof address.sun_path) return Status{ENAMETOOLONG};
  std::memcpy(address.sun_path, path.data(), path.size());
  return address;
}

int code_of(UnixSocket::Type type) {
  return type == UnixSocket::Type::stream ? SOCK_STREAM : SOCK_SEQPACKET;
}

}  // namespace

Result<UnixSocket> UnixSocket::connect(std::string_view path, int timeout_s, Type type) {
  auto address = address_of(path);
  if (!address.ok()) return address.status();
  auto fd = Fd::of_call(::socket(AF_UNIX, code_of(type) | SOCK_CLOEXEC, 0));
  if (!fd.ok()) return fd.status();
  const timeval timeout{.tv_sec = timeout_s};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(fd->get(), SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  const auto* target = reinterpret_cast<const sockaddr*>(&*address);
  if (TEMP_FAILURE_RETRY(::connect(fd->get(), target, sizeof *address)) < 0) {
    return Status::from_errno();
  }
  return UnixSocket(std::move(*fd));
}

Result<UnixSocket> UnixSocket::listen(std::string_view path, mode_t mode, Type type) {
  auto address = address_of(path);
  if (!address.ok()) return address.status();
  auto fd = Fd::of_call(::socket(AF_UNIX, code_of(type) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.ok()) return fd.status();
  if (::bind(fd->get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) < 0 ||
      ::chmod(address->sun_path, mode) < 0 || ::listen(fd->get(), SOMAXCONN) < 0) {
    return Status::from_errno();
  }
  return UnixSocket(std::move(*fd));
}

Result<UnixSocket> UnixSocket::accept() const {
  const int accepted = ::accept4(fd_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  return Fd::of_call(accepted).as<UnixSocket>();
}

Status UnixSocket::send(std::span<const std::byte> message,
                        std::span<const int> descriptors) const {
  if (descriptors.size() > kMostDescriptors) return {EMSGSIZE};
  iovec body{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* rights = reinterpret_cast<cmsghdr*>(control.bytes.data());
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  return Status::of_call(TEMP_FAILURE_RETRY(::sendmsg(fd_.get(), &header, MSG_NOSIGNAL)));
}

Result<UnixSocket::Received> UnixSocket::receive(std::span<std::byte> buffer) const {
  iovec body{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const long size = TEMP_FAILURE_RETRY(::recvmsg(fd_.get(), &header, MSG_CMSG_CLOEXEC));
  if (size < 0) return Status::from_errno();

  Received received{.size = static_cast<std::size_t>(size)};
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; at < (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++at) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at * sizeof(int), sizeof(int));
      received.descriptors[at] = Fd(number);
    }
  }
  if ((header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) return Status{EMSGSIZE};
  return received;
}

bool UnixSocket::hung_up() const {
  pollfd watched{.fd = fd_.get()};
  return ::poll(&watched, 1, 0) > 0;
}

Result<UnixSocket::Peer> UnixSocket::peer() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(fd_.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0) {
    return Status::from_errno();
  }
  return Peer{credentials.pid, credentials.uid};
}

}  // namespace far
