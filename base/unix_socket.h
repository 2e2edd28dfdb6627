#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "base/fd.h"

namespace far {

/// A Unix socket that keeps message boundaries and carries descriptors.
class UnixSocket {
 public:
  static constexpr std::size_t kMostDescriptors = 4;

  struct Received {
    /// Zero when the peer has closed.
    std::size_t size = 0;
    std::array<Fd, kMostDescriptors> descriptors;
  };
  struct Peer {
    pid_t pid = 0;
    uid_t uid = 0;
  };

  /// gRPC needs a stream, which keeps no boundaries.
  enum class Type : bool { packets, stream };

  UnixSocket() = default;
  explicit UnixSocket(Fd fd) : fd_(std::move(fd)) {}

  /// Connecting, sending and receiving give EAGAIN after `timeout_s` seconds.
  static Result<UnixSocket> connect(std::string_view path, int timeout_s,
                                    Type type = Type::packets);
  /// Neither a listener nor what it accepts ever blocks.
  static Result<UnixSocket> listen(std::string_view path, mode_t mode, Type type = Type::packets);
  Result<UnixSocket> accept() const;

  Status send(std::span<const std::byte> message, std::span<const int> descriptors = {}) const;
  /// Fails with EMSGSIZE if the message or its descriptors do not fit.
  Result<Received> receive(std::span<std::byte> buffer) const;
  Result<Peer> peer() const;
  /// Whether the connection has been shut down, at either end.
  bool hung_up() const;

  const Fd& fd() const { return fd_; }
  bool valid() const { return fd_.valid(); }

 private:
  Fd fd_;
};

}  // namespace far
