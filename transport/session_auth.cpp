#include "transport/session_auth.h"

#include <algorithm>

#include "transport/proof.h"

namespace far::transport {

frames::Verdict authenticate(const frames::Hello& hello, Kind kind, SessionAuth* session,
                             std::size_t connections, const ServerOptions& options) {
  using frames::Verdict;
  constexpr std::size_t kConnectionsInLink = 3;
  // A host spends a few in each epoch.
  constexpr std::size_t kMostProofs = 1024;
  if (session == nullptr || !is_proven(hello, session->secret, kind)) return Verdict::wrong_secret;
  if (hello.epoch < session->proven_epoch) return Verdict::stale_epoch;
  if (hello.epoch > session->proven_epoch) session->spent.clear();
  session->proven_epoch = hello.epoch;
  if (std::ranges::count(session->spent, hello.nonce) > 0) return Verdict::replayed;
  if (session->spent.size() == kMostProofs) return Verdict::too_many_connections;
  session->spent.push_back(hello.nonce);
  // Connections about to be cut off do not count, so a host can reconnect to a full node.
  const std::size_t leaving = hello.epoch > session->epoch ? session->connections : 0;
  const std::size_t own = session->connections - leaving;
  if (connections - leaving >= options.most_connections / (own < kConnectionsInLink ? 1 : 4) ||
      own >= options.most_connections_per_session) {
    return Verdict::too_many_connections;
  }
  return Verdict::accepted;
}

bool raise_epoch(SessionAuth& session, std::uint64_t epoch) {
  if (epoch > session.proven_epoch) {
    session.proven_epoch = epoch;
    session.spent.clear();
  }
  if (epoch <= session.epoch) return false;
  session.epoch = epoch;
  return true;
}

}  // namespace far::transport
