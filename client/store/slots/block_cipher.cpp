#include "client/store/slots/block_cipher.h"

#include <openssl/evp.h>

#include "base/openssl.h"

namespace far::store {

void BlockCipher::Free::operator()(EVP_CIPHER_CTX* context) const { EVP_CIPHER_CTX_free(context); }

void BlockCipher::set_key(std::span<const std::byte, 16> key) {
  if (!context_) context_.reset(EVP_CIPHER_CTX_new());
  const auto* bytes = reinterpret_cast<const unsigned char*>(key.data());
  openssl::require(context_ && EVP_EncryptInit_ex2(context_.get(), EVP_aes_128_ecb(), bytes,
                                                   nullptr, nullptr) == 1,
                   "encrypt with AES-128");
}

void BlockCipher::encrypt(std::span<Block> blocks) const {
  auto* bytes = reinterpret_cast<unsigned char*>(blocks.data());
  int length = 0;
  openssl::require(EVP_EncryptUpdate(context_.get(), bytes, &length, bytes,
                                     static_cast<int>(blocks.size_bytes())) == 1,
                   "encrypt with AES-128");
}

}  // namespace far::store
