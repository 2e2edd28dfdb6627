#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/units.h"

namespace far::store {

using Random = std::function<std::uint64_t()>;

/// What it takes to open one page. It never leaves the host, so the only bytes that open are those
/// that were last sealed for that place: not another page, and not an older one.
struct Seal {
  /// Names the key. Zero means that the page is not encrypted.
  std::uint64_t key_id;
  std::uint64_t nonce;
  std::array<std::uint8_t, 16> tag;

  /// A bit of the nonce. The page was sealed after it was stored, so plain copies may exist too.
  static constexpr std::uint64_t kLate = std::uint64_t{1} << 63U;
  bool is_late() const { return (nonce & kLate) != 0; }
  /// Another. Any part of the page opens alone, and `tag` is its Digest under the secret key.
  static constexpr std::uint64_t kByLine = std::uint64_t{1} << 62U;
  bool is_by_line() const { return (nonce & kByLine) != 0; }
};

/// Lives in a mapped file.
struct Keyring {
  std::array<std::uint64_t, 4> secret;
  std::uint64_t last_nonce;
};

/// AES-128-OCB, which OpenSSL 3.0 runs at nearly twice the speed of GCM. A scan waits for it.
/// Pages with short lines, and their tags, get AES-128-CTR under other keys.
///
/// No key meets a nonce twice, for two independent reasons: a nonce is counted in the keyring
/// before it is used, and each PageCipher derives keys of its own under random ids. The second
/// holds even if the keyring was copied or rolled back.
class PageCipher {
 public:
  /// Of a page that is sealed by line. It starts and ends at a multiple of 16 bytes.
  struct Part {
    const Seal* seal;
    std::byte* bytes;
    std::uint32_t offset;
    std::uint32_t size;
  };

  /// Throws Error where OpenSSL lacks the cipher.
  PageCipher(Keyring& keyring, Random random);
  ~PageCipher();

  /// Here and below, the two may be one page.
  Seal seal(const std::byte* plain, std::byte* sealed, bool late = false);
  /// Makes the same ciphertext once more. Any other page than the first would reuse the nonce.
  void seal_again(Seal seal, std::byte* page);
  /// After a failure, `plain` holds garbage.
  [[nodiscard]] bool open(const Seal& seal, const std::byte* sealed, std::byte* plain);

  /// For one page. The caller fills in the tag.
  Seal new_seal_by_line();
  /// Encrypts or decrypts in place, which is the same, and checks nothing.
  void apply_keystream(std::span<const Part> parts);

 private:
  struct Keys;

  Seal new_seal(std::uint64_t flags);

  Keyring& keyring_;
  Random random_;
  std::unique_ptr<Keys> keys_;
};

}  // namespace far::store
