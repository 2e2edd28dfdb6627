#include "client/store/slots/digest_keys.h"

#include <openssl/evp.h>

#include <cstring>

#include "base/openssl.h"

namespace far::store {

void DigestKeys::derive(KeyId id, std::unique_ptr<DigestKey>& key) const {
  if (!key) key = std::make_unique<DigestKey>();
  *key = {.id = id};
  // The count goes up from the other end of this block.
  std::array<unsigned char, 16> counter{};
  std::memcpy(counter.data(), &id, sizeof id);
  const openssl::Owner<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context(EVP_CIPHER_CTX_new());
  const auto* secret = reinterpret_cast<const unsigned char*>(secret_.data());
  auto* words = reinterpret_cast<unsigned char*>(key->words.data());
  int length = 0;
  openssl::require(
      context &&
          EVP_EncryptInit_ex2(context.get(), EVP_aes_256_ctr(), secret, counter.data(), nullptr) ==
              1 &&
          EVP_EncryptUpdate(context.get(), words, &length, words, sizeof key->words) == 1,
      "derive a key with AES-256-CTR");
}

}  // namespace far::store
