#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "client/store/page_store.h"

namespace far {

/// The digest is NH, the universal hash inside UMAC, taken four times under shifted keys: any two
/// pages that were chosen without knowing the key collide with probability 2^-128. Poly1305 and
/// GMAC would do as well, but through OpenSSL they cost five times as much.
struct alignas(64) DigestKey {
  static constexpr std::size_t kPasses = 4;
  /// Each word of a block is multiplied with the word half a block later.
  static constexpr std::size_t kBlockWords = 32;
  static constexpr std::size_t kPageWords = kPageSize / sizeof(std::uint32_t);

  std::array<std::uint32_t, kPageWords + (kPasses - 1) * kBlockWords> words;
};

using DigestFunction = Digest (*)(const DigestKey& key, const std::byte* page);

/// The versions that this CPU can run, fastest first. They all give the same result.
std::vector<DigestFunction> digest_functions();

}  // namespace far
