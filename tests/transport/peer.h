#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "base/error.h"
#include "proto/tcp_frames.h"
#include "tests/support/catch.h"
#include "tests/transport/rig.h"
#include "transport/address.h"
#include "transport/proof.h"

/// Speaking the TCP frames by hand.
namespace far::transport::test {

using frames::Action;
using frames::Verdict;
using Buffer = std::vector<std::byte>;

template <typename... Frames>
Buffer encode(const Frames&... parts) {
  Buffer bytes;
  (std::ranges::copy(frames::bytes_of(parts), std::back_inserter(bytes)), ...);
  return bytes;
}

inline Buffer request_for(Action action, std::uint64_t slab, std::uint64_t pages) {
  return encode(frames::Request{action, 1, 1}, frames::Range{slab, Pages{0}, Pages{pages}});
}

/// A plain blocking socket.
class Peer {
 public:
  explicit Peer(Fd socket) : socket_(std::move(socket)) {
    const timeval timeout{.tv_sec = 30};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  }

  static Peer of(const Node& node) {
    Peer peer(Fd(::socket(AF_INET, SOCK_STREAM, 0)));
    Address address = Address::parse(node.address, node.server->port()).value_or(Address());
    require(Status::of_call(::connect(peer.socket_.get(), address.get(), address.length())),
            "connect");
    return peer;
  }

  static Peer admitted(const Client& client) {
    Peer peer = of(client.node);
    peer.send(encode(make_hello(client.endpoint, Kind::tcp, false)));
    REQUIRE(peer.verdict() == Verdict::accepted);
    return peer;
  }

  /// So that what it leaves unread stays with the node, whatever this machine's defaults.
  void shrink_receive_buffer() const {
    const int size = kib(32).count;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
  }

  void send(std::span<const std::byte> bytes) const {
    require(Status::of_call(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)),
            "send");
  }

  void stop_sending() const { ::shutdown(socket_.get(), SHUT_WR); }

  Buffer receive(std::size_t length) const {
    Buffer bytes(length);
    for (std::span left(bytes); !left.empty();) {
      const auto count = receive_some(left);
      if (count <= 0) throw Error("the connection ended early");
      left = left.subspan(count);
    }
    return bytes;
  }

  Verdict verdict() const {
    return frames::load<frames::Reply>(receive(sizeof(frames::Reply))).verdict;
  }

  bool is_closed() const {
    std::byte byte{};
    const auto count = receive_some({&byte, 1});
    return count == 0 || (count < 0 && errno == ECONNRESET);
  }

 private:
  ssize_t receive_some(std::span<std::byte> room) const {
    return TEMP_FAILURE_RETRY(::recv(socket_.get(), room.data(), room.size(), 0));
  }

  Fd socket_;
};

inline void forbid(unsigned call) {
  std::array<sock_filter, 4> rules{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, call},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog program{rules.size(), rules.data()};
  require(Status::of_call(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)), "drop privileges");
  require(Status::of_call(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)), "add a filter");
}

}  // namespace far::transport::test
