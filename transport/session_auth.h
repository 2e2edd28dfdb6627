#pragma once

#include <vector>

#include "proto/tcp_frames.h"
#include "transport/server.h"

namespace far::transport {

/// What a node knows of a session when it decides whether to let a connection in.
struct SessionAuth {
  Secret secret{};
  /// The highest accepted. Every open connection has this one.
  std::uint64_t epoch = 0;
  std::size_t connections = 0;
  /// The highest epoch that was proved, even if it was then refused, and its proofs' nonces.
  std::uint64_t proven_epoch = 0;
  std::vector<std::uint64_t> spent;
};

/// Spends the proof. `session` is null if it is unknown, which the caller of the node cannot tell
/// from a wrong secret. `connections` counts those of all sessions. After accepting a higher epoch,
/// the server must cut off the session's other connections before it answers.
frames::Verdict authenticate(const frames::Hello& hello, Kind kind, SessionAuth* session,
                             std::size_t connections, const ServerOptions& options);

/// Refuses lower epochs from now on. Returns whether the open connections have one, and must go.
bool raise_epoch(SessionAuth& session, std::uint64_t epoch);

}  // namespace far::transport
