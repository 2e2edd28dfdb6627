#include "client/system/file_holder.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "base/clock.h"

namespace far {
namespace {

/// The kernel's limit for one message.
constexpr std::size_t kMostInMessage = 253;
/// More than a daemon ever leaves there.
constexpr std::size_t kMostMessages = 512;

/// Its body tells one commit from another.
struct Message {
  explicit Message(std::size_t descriptors) {
    header.msg_controllen = CMSG_SPACE(descriptors * sizeof(int));
    *rights() = {.cmsg_len = CMSG_LEN(descriptors * sizeof(int)),
                 .cmsg_level = SOL_SOCKET,
                 .cmsg_type = SCM_RIGHTS};
  }
  Message(Message&&) = delete;

  cmsghdr* rights() { return reinterpret_cast<cmsghdr*>(control.data()); }

  Instant stamp;
  iovec body{&stamp, sizeof stamp};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostInMessage * sizeof(int))> control{};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1, .msg_control = control.data()};
};

/// With zero, each peek finds the next message, and with -1 always the first.
void set_peek_offset(const Fd& socket, int offset) {
  ::setsockopt(socket.get(), SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof offset);
}

}  // namespace

Result<Fd> FileHolder::create() {
  Result<Fd> socket = Fd::of_call(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket.ok()) return socket;
  // The kernel picks a name. Once it is connected to itself, nobody else can send to it.
  sockaddr_un name{.sun_family = AF_UNIX};
  auto* address = reinterpret_cast<sockaddr*>(&name);
  socklen_t size = sizeof name;
  if (::bind(socket->get(), address, sizeof name.sun_family) != 0 ||
      ::getsockname(socket->get(), address, &size) != 0 ||
      ::connect(socket->get(), address, size) != 0 ||
      ::fcntl(socket->get(), F_SETFL, kFileHolderMark | O_NONBLOCK) != 0) {
    return Status::from_errno();
  }
  return socket;
}

Status FileHolder::commit() const {
  std::vector<int> numbers;
  for (const Fd* file : files_) {
    if (file->valid()) numbers.push_back(file->get());
  }
  const Instant stamp = Clock::now();
  for (std::span<const int> rest = numbers; !rest.empty();) {
    const std::span<const int> part = rest.first(std::min(rest.size(), kMostInMessage));
    Message message(part.size());
    message.stamp = stamp;
    std::memcpy(CMSG_DATA(message.rights()), part.data(), part.size_bytes());
    if (::sendmsg(fd().get(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
      return Status::from_errno();
    }
    rest = rest.subspan(part.size());
  }
  Instant first;
  for (std::size_t dropped = 0; dropped < kMostMessages; ++dropped) {
    if (::recv(fd().get(), &first, sizeof first, MSG_PEEK | MSG_DONTWAIT) < 0 || first == stamp)
      break;
    socket_.skip();
  }
  return {};
}

std::vector<UntrustedFd> FileHolder::copy_all(std::uint32_t user) const {
  std::vector<UntrustedFd> copies;
  set_peek_offset(fd(), 0);
  for (std::size_t count = 0; count < kMostMessages; ++count) {
    Message message(kMostInMessage);
    if (::recvmsg(fd().get(), &message.header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
      break;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      copies.emplace_back(Fd(number), user);
    }
  }
  set_peek_offset(fd(), -1);
  return copies;
}

}  // namespace far
