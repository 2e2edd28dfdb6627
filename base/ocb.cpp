#include "base/ocb.h"

#include <gcrypt.h>

#include <cstring>

#include "base/error.h"
#include "base/units.h"

namespace far {
namespace {

void require_done(gcry_error_t failure) {
  if (failure != 0) throw Error("cannot use AES-128-OCB: {}", gcry_strerror(failure));
}

}  // namespace

void Ocb::Close::operator()(gcry_cipher_handle* handle) const { gcry_cipher_close(handle); }

void Ocb::set_key(std::span<const unsigned char, sizeof(Key)> key) {
  // This starts the library.
  [[maybe_unused]] static const char* const version = gcry_check_version(nullptr);
  gcry_cipher_hd_t handle = nullptr;
  require_done(gcry_cipher_open(&handle, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_OCB, 0));
  handle_.reset(handle);
  require_done(gcry_cipher_setkey(handle, key.data(), key.size()));
}

void Ocb::start_page(std::uint64_t nonce) const {
  std::array<unsigned char, 12> padded{};
  std::memcpy(padded.data(), &nonce, sizeof nonce);
  require_done(gcry_cipher_setiv(handle_.get(), padded.data(), padded.size()));
  require_done(gcry_cipher_final(handle_.get()));
}

Ocb::Tag Ocb::seal(std::uint64_t nonce, const std::byte* plain, std::byte* sealed) const {
  start_page(nonce);
  require_done(gcry_cipher_encrypt(handle_.get(), sealed, kPageSize, plain, kPageSize));
  Tag tag;
  require_done(gcry_cipher_gettag(handle_.get(), tag.data(), tag.size()));
  return tag;
}

bool Ocb::open(std::uint64_t nonce, const Tag& tag, const std::byte* sealed,
               std::byte* plain) const {
  start_page(nonce);
  return gcry_cipher_decrypt(handle_.get(), plain, kPageSize, sealed, kPageSize) == 0 &&
         gcry_cipher_checktag(handle_.get(), tag.data(), tag.size()) == 0;
}

}  // namespace far
