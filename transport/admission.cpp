#include "transport/admission.h"

#include <openssl/crypto.h>

namespace far::transport {

frames::Verdict judge(const frames::Hello& hello, const Admission* session, std::size_t connections,
                      const ServerOptions& options) {
  using frames::Verdict;
  if (session == nullptr ||
      CRYPTO_memcmp(hello.secret.data(), session->secret.data(), sizeof(Secret)) != 0) {
    return Verdict::wrong_secret;
  }
  if (hello.epoch < session->epoch) return Verdict::stale_epoch;
  // Connections about to be cut off do not count, so a host can reconnect to a full node.
  const std::size_t leaving = hello.epoch > session->epoch ? session->connections : 0;
  if (connections - leaving >= options.most_connections ||
      session->connections - leaving >= options.most_connections_per_session) {
    return Verdict::too_many_connections;
  }
  return Verdict::accepted;
}

}  // namespace far::transport
