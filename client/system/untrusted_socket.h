#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/unix_socket.h"
#include "client/system/untrusted_fd.h"

namespace far {

/// A connection whose peer may send descriptors that are slow to close. No call waits for those,
/// and nor does closing the connection with some unread.
class UntrustedSocket {
 public:
  struct Received {
    /// Zero when the peer has closed.
    std::size_t size = 0;
    std::array<UntrustedFd, UnixSocket::kMostDescriptors> descriptors;
  };

  struct Peeked {
    std::size_t size = 0;
    bool has_descriptors = false;
  };

  UntrustedSocket() = default;
  explicit UntrustedSocket(UnixSocket socket) : socket_(std::move(socket)) {}
  UntrustedSocket(UntrustedSocket&&) noexcept = default;
  UntrustedSocket& operator=(UntrustedSocket&&) noexcept = default;
  ~UntrustedSocket();

  Status send(std::span<const std::byte> message, std::span<const int> descriptors = {}) const {
    return socket_.send(message, descriptors);
  }
  /// Sends a message after which the peer can send nothing, and is sure to be able to read it.
  void send_last(std::span<const std::byte> message) const;

  /// Copies the next message and leaves it there. Fails with EMSGSIZE if it does not fit.
  Result<Peeked> peek(std::span<std::byte> buffer) const;
  /// Drops the next message, with its descriptors.
  void skip() const;
  /// Fails with EMSGSIZE if the message or its descriptors do not fit, and with EMFILE, reading
  /// nothing, if `user` has too many descriptors that will not close.
  Result<Received> receive(std::span<std::byte> buffer, std::uint32_t user) const;

  const Fd& fd() const { return socket_.fd(); }
  bool valid() const { return socket_.valid(); }

 private:
  UnixSocket socket_;
};

/// Makes it an error to send descriptors to the connections of `listener`, from Linux 6.16 on.
void forbid_descriptors(const UnixSocket& listener);

}  // namespace far
