#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/ocb.h"
#include "proto/region_layout.h"

namespace far::store {

using Random = std::function<std::uint64_t()>;

/// What it takes to open one page. Its key leaves the host only for offload, so the only bytes that
/// open are those that were last sealed for that place: not another page, and not an older one.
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
  /// Another. Its key seals only pages that a node may come to read.
  static constexpr std::uint64_t kForOffload = std::uint64_t{1} << 61U;
  bool is_for_offload() const { return (nonce & kForOffload) != 0; }
};

/// Lives in a mapped file.
struct Keyring {
  shared::Secret secret;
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

  /// Throws Error where a library lacks its cipher.
  PageCipher(Keyring& keyring, Random random);
  ~PageCipher();

  /// Here and below, the two may be one page.
  Seal seal(const std::byte* plain, std::byte* sealed, bool late = false);
  Seal seal_for_offload(const std::byte* plain, std::byte* sealed);
  /// Throws Error for any other seal.
  Ocb::Key key_for_node(const Seal& seal) const;
  /// Makes the same ciphertext once more. Any other page than the first would reuse the nonce.
  void seal_again(Seal seal, std::byte* page);
  /// After a failure, `plain` holds garbage. A shared region's page needs that region's `secret`.
  [[nodiscard]] bool open(const Seal& seal, const std::byte* sealed, std::byte* plain,
                          const shared::Secret* secret = nullptr);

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

/// The pages of a shared region, which are sealed in order under one key. This is a stored format.
class RegionCipher {
 public:
  explicit RegionCipher(const shared::Secret& secret)
      : keyring_{secret}, cipher_(keyring_, [id = key_id_of(secret)] { return id; }) {}

  static Seal seal_of(const shared::Secret& secret, Pages page, const shared::Tag& tag) {
    return {.key_id = key_id_of(secret), .nonce = page.count + 1, .tag = tag};
  }
  // Both work in place.
  shared::Tag seal_next(std::byte* page) { return cipher_.seal(page, page).tag; }
  [[nodiscard]] bool open(Pages page, const shared::Tag& tag, std::byte* bytes) {
    return cipher_.open(seal_of(keyring_.secret, page, tag), bytes, bytes);
  }

 private:
  static std::uint64_t key_id_of(const shared::Secret& secret) { return secret[0] | 1U; }

  Keyring keyring_;
  PageCipher cipher_;
};

}  // namespace far::store
