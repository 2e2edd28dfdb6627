#include "transport/proof.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <vector>

#include "base/openssl.h"

namespace far::transport {
namespace {

/// The first half of HMAC-SHA-256.
Secret authenticate(const Secret& key, std::string_view purpose, std::span<const std::byte> bytes) {
  std::vector<unsigned char> message(purpose.begin(), purpose.end());
  for (const std::byte byte : bytes) message.push_back(std::to_integer<unsigned char>(byte));
  std::array<unsigned char, 2 * sizeof(Secret)> code{};
  openssl::require(HMAC(EVP_sha256(), key.data(), sizeof key, message.data(), message.size(),
                        code.data(), nullptr) != nullptr,
                   "compute an HMAC");
  return frames::load<Secret>(std::as_bytes(std::span(code)));
}

Secret proof_of(const frames::Hello& hello, const Secret& secret, Kind kind) {
  return authenticate(secret, kind == Kind::tcp ? "tcp" : "rdma",
                      frames::bytes_of(hello).first(offsetof(frames::Hello, proof)));
}

}  // namespace

Secret link_secret(const Secret& session_secret, std::uint64_t challenge) {
  return authenticate(session_secret, "link", frames::bytes_of(challenge));
}

frames::Hello make_hello(const Endpoint& endpoint, Kind kind, bool urgent) {
  frames::Hello hello{.urgent = urgent, .session = endpoint.session, .epoch = endpoint.epoch};
  openssl::require(
      RAND_bytes(reinterpret_cast<unsigned char*>(&hello.nonce), sizeof hello.nonce) == 1,
      "make a nonce");
  hello.proof = proof_of(hello, endpoint.secret, kind);
  return hello;
}

bool is_proven(const frames::Hello& hello, const Secret& secret, Kind kind) {
  return CRYPTO_memcmp(hello.proof.data(), proof_of(hello, secret, kind).data(),
                       sizeof hello.proof) == 0;
}

}  // namespace far::transport
