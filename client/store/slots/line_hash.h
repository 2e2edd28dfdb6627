#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/units.h"

namespace far::store {

/// NH, as in base/digest.h, but on blocks of 64 bytes and not cut: two lines of one size that were
/// chosen without knowing the key collide with probability 2^-128.
struct alignas(64) LineHashKey {
  static constexpr std::size_t kPasses = 4;
  static constexpr std::size_t kBlockWords = 16;
  static constexpr std::size_t kLongestLineWords = kPageSize / 2 / sizeof(std::uint32_t);

  std::array<std::uint32_t, kLongestLineWords + (kPasses - 1) * kBlockWords> words;
};

using LineHash = std::array<std::uint64_t, LineHashKey::kPasses>;

/// Fills `hashes` from as many adjacent lines.
using LineHashFunction = void (*)(const LineHashKey& key, const std::byte* lines, Bytes line,
                                  std::span<LineHash> hashes);

/// The versions that this CPU can run, fastest first. They all give the same result.
std::span<const LineHashFunction> line_hash_functions();

}  // namespace far::store
