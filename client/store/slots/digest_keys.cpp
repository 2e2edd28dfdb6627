#include "client/store/slots/digest_keys.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstring>

#include "base/openssl.h"

namespace far::store {

void derive_key(const KeySecret& secret, KeyPurpose purpose, KeyId id, std::span<std::byte> key) {
  // The count goes up from the other end of this block.
  std::array<unsigned char, 16> counter{};
  std::memcpy(counter.data(), &id, sizeof id);
  std::memcpy(counter.data() + sizeof id, &purpose, sizeof purpose);
  std::ranges::fill(key, std::byte{});
  const openssl::Owner<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context(EVP_CIPHER_CTX_new());
  const auto* master = reinterpret_cast<const unsigned char*>(secret.data());
  auto* bytes = reinterpret_cast<unsigned char*>(key.data());
  int length = 0;
  openssl::require(context &&
                       EVP_EncryptInit_ex2(context.get(), EVP_aes_256_ctr(), master, counter.data(),
                                           nullptr) == 1 &&
                       EVP_EncryptUpdate(context.get(), bytes, &length, bytes,
                                         static_cast<int>(key.size())) == 1,
                   "derive a key with AES-256-CTR");
}

void DigestKeys::derive(KeyId id, std::unique_ptr<DigestKey>& key) const {
  if (!key) key = std::make_unique<DigestKey>();
  key->id = id;
  derive_key(secret_, KeyPurpose::page_digest, id, std::as_writable_bytes(std::span(key->words)));
}

}  // namespace far::store
