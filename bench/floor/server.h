#pragma once

#include <sys/types.h>

#include "base/units.h"
#include "bench/floor/plan.h"

namespace far::bench {

/// A child process that holds generated data and serves it over loopback TCP.
/// It forks, so make it before any thread.
class Server {
 public:
  Server(Bytes size, const std::string& host) : Server(Connection::pair(host), size) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// Returns once the server runs where the plan says.
  void follow(const Plan& plan) const;
  void read(Bytes offset, std::span<std::byte> buffer, Wait wait) const;

 private:
  Server(std::pair<Connection, Connection> ends, Bytes size);

  Connection connection_;
  pid_t pid_;
};

}  // namespace far::bench
