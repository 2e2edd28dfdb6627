#pragma once

#include <array>
#include <memory>

#include "base/digest.h"

namespace far::store {

using KeySecret = std::array<std::uint64_t, 4>;

/// No two give the same key.
enum class KeyPurpose : std::uint32_t { page_digest, line_hash, line_tag };

/// Fills `key` with a stream that only these arguments give. Throws Error.
void derive_key(const KeySecret& secret, KeyPurpose purpose, KeyId id, std::span<std::byte> key);

/// Derives each DigestKey from one secret, and keeps those in use. Each thread has its own.
class DigestKeys {
 public:
  explicit DigestKeys(const KeySecret& secret) : secret_(secret) {}

  /// Valid until the next call.
  const DigestKey& operator[](KeyId id) {
    // A page that is sealed by line needs the secret key and its own in turn.
    std::unique_ptr<DigestKey>& key =
        id == KeyId::secret ? secret_key_ : keys_[static_cast<std::size_t>(id) % keys_.size()];
    if (!key || key->id != id) derive(id, key);
    return *key;
  }
  Digest digest_of(const std::byte* page, KeyId id) { return digest_((*this)[id], page); }

 private:
  void derive(KeyId id, std::unique_ptr<DigestKey>& key) const;

  const KeySecret& secret_;
  DigestFunction digest_ = digest_functions().front();
  std::unique_ptr<DigestKey> secret_key_;
  std::array<std::unique_ptr<DigestKey>, 256> keys_;
};

}  // namespace far::store
