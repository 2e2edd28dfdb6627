#include "bench/kit/connection.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/text.h"

namespace far::bench {
namespace {

Fd open_socket() {
  return require(Fd::of_call(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), "open a socket");
}

sockaddr_in loopback(const std::string& host, std::uint16_t port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  if (!host.starts_with("127.") || ::inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1) {
    throw Error("{} is not a loopback address, such as 127.0.0.1", printable(host));
  }
  return address;
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

}  // namespace

Connection::Connection(Fd fd) : fd_(std::move(fd)) {
  const int on = 1;
  require(Status::of_call(::setsockopt(fd_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on)),
          "set TCP_NODELAY");
}

Connection Connection::to_port(std::uint16_t port, const std::string& host) {
  Fd fd = open_socket();
  sockaddr_in address = loopback(host, port);
  const Status status = Status::of_call(::connect(fd.get(), generic(address), sizeof address));
  require(status, fmt::format("connect to {}:{}", host, port));
  return Connection(std::move(fd));
}

std::pair<Connection, Connection> Connection::pair(const std::string& host) {
  const Fd listener = open_socket();
  sockaddr_in address = loopback(host, 0);
  socklen_t size = sizeof address;
  require(Status::of_call(::bind(listener.get(), generic(address), size)), "bind to loopback");
  require(Status::of_call(::listen(listener.get(), 1)), "listen");
  require(Status::of_call(::getsockname(listener.get(), generic(address), &size)), "find the port");
  Connection client = to_port(ntohs(address.sin_port), host);
  Fd accepted = require(Fd::of_call(::accept(listener.get(), nullptr, nullptr)), "accept");
  return {std::move(client), Connection(std::move(accepted))};
}

void Connection::send(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    require(Status::of_call(sent), "send");
    bytes = bytes.subspan(sent);
  }
}

bool Connection::receive(std::span<std::byte> buffer, Wait wait) const {
  const int flags = wait == Wait::sleep ? MSG_WAITALL : MSG_DONTWAIT;
  while (!buffer.empty()) {
    const ssize_t received = ::recv(fd_.get(), buffer.data(), buffer.size(), flags);
    if (received == 0) return false;
    if (received > 0) {
      buffer = buffer.subspan(received);
    } else if (errno != EAGAIN) {
      require(Status::from_errno(), "receive");
    } else if (wait == Wait::yield) {
      ::sched_yield();
    }
  }
  return true;
}

}  // namespace far::bench
