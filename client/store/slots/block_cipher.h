#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

struct evp_cipher_ctx_st;

namespace far::store {

using Block = std::array<std::uint64_t, 2>;

/// AES-128 on each of many blocks. A call into OpenSSL costs as much as some twenty of them.
class BlockCipher {
 public:
  /// Both throw Error where OpenSSL lacks the cipher.
  void set_key(std::span<const std::byte, 16> key);
  void encrypt(std::span<Block> blocks) const;

 private:
  struct Free {
    void operator()(evp_cipher_ctx_st* context) const;
  };

  std::unique_ptr<evp_cipher_ctx_st, Free> context_;
};

}  // namespace far::store
