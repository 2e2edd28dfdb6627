#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct gcry_cipher_handle;

namespace far {

/// AES-128-OCB for whole pages, under one key. libgcrypt's is over twice as fast as OpenSSL's.
class Ocb {
 public:
  using Key = std::array<unsigned char, 16>;
  using Tag = std::array<std::uint8_t, 16>;

  // Each throws Error where the library refuses the cipher. The two pages may be one.
  void set_key(std::span<const unsigned char, sizeof(Key)> key);
  Tag seal(std::uint64_t nonce, const std::byte* plain, std::byte* sealed) const;
  /// After a failure, `plain` holds garbage.
  [[nodiscard]] bool open(std::uint64_t nonce, const Tag& tag, const std::byte* sealed,
                          std::byte* plain) const;

 private:
  struct Close {
    void operator()(gcry_cipher_handle* handle) const;
  };

  void start_page(std::uint64_t nonce) const;

  std::unique_ptr<gcry_cipher_handle, Close> handle_;
};

}  // namespace far
