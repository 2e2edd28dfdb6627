#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>

#include "base/units.h"

namespace far {

/// Names a DigestKey. Whoever knows a key can make two pages collide under it, so each process that
/// checks its own pages has its own. Nobody but fard knows the first.
enum class KeyId : std::uint32_t { secret = 0 };

/// A keyed hash of one page. All zeros matches no page.
struct Digest {
  auto operator<=>(const Digest&) const = default;

  std::array<std::uint32_t, 3> hash{};
  KeyId key{};
};

/// The digest is NH, the universal hash inside UMAC, taken four times under shifted keys and cut to
/// 96 bits: two pages that were chosen without knowing the key collide with probability 2^-96.
/// Poly1305 and GMAC would do as well, but through OpenSSL they cost five times as much.
struct alignas(64) DigestKey {
  static constexpr std::size_t kPasses = 4;
  /// Each word of a block is multiplied with the word half a block later.
  static constexpr std::size_t kBlockWords = 32;
  static constexpr std::size_t kPageWords = kPageSize / sizeof(std::uint32_t);

  std::array<std::uint32_t, kPageWords + (kPasses - 1) * kBlockWords> words;
  KeyId id;
};

using DigestFunction = Digest (*)(const DigestKey& key, const std::byte* page);

/// The versions that this CPU can run, fastest first. They all give the same result.
std::span<const DigestFunction> digest_functions();

}  // namespace far
