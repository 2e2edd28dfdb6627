#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "base/fd.h"

namespace far::bench {

/// `yield` spins too, but lets whatever shares the CPU run.
enum class Wait : std::uint8_t { sleep, spin, yield };

/// A loopback TCP connection with no Nagle delay. Every failure throws Error.
class Connection {
 public:
  static Connection to_port(std::uint16_t port, const std::string& host = "127.0.0.1");
  /// Both ends of a new connection to `host`, the caller's first.
  static std::pair<Connection, Connection> pair(const std::string& host);

  void send(std::span<const std::byte> bytes) const;
  /// Fills the buffer, or returns false if the peer closes first.
  [[nodiscard]] bool receive(std::span<std::byte> buffer, Wait wait) const;
  void close() { fd_ = Fd(); }

 private:
  explicit Connection(Fd fd);

  Fd fd_;
};

}  // namespace far::bench
