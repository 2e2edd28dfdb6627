#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/// The steps of NH, the universal hash inside UMAC, that the hashes of pages and of lines share.
namespace far::nh {

/// Adds one block to each pass's sum. A word is multiplied with the word half a block later, and
/// each pass takes its key from one block further on.
template <std::size_t kBlockWords, std::size_t kPasses>
void add_block(std::array<std::uint64_t, kPasses>& sums, const std::uint32_t* key,
               const std::byte* bytes) {
  constexpr std::size_t kHalfWords = kBlockWords / 2;
  std::array<std::uint32_t, kBlockWords> block;
  std::memcpy(block.data(), bytes, sizeof block);
  for (std::size_t pass = 0; pass < kPasses; ++pass) {
    const std::uint32_t* shifted = &key[pass * kBlockWords];
    for (std::size_t i = 0; i < kHalfWords; ++i) {
      const std::uint32_t left = block[i] + shifted[i];
      const std::uint32_t right = block[i + kHalfWords] + shifted[i + kHalfWords];
      sums[pass] += std::uint64_t{left} * right;
    }
  }
}

#ifdef __x86_64__

/// Adds the eight products of words that have their keys added already, two to each sum.
[[gnu::target("avx2")]] inline __m256i add_products(__m256i sums, __m256i left, __m256i right) {
  const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64(left, 32), _mm256_srli_epi64(right, 32));
  return _mm256_add_epi64(sums, _mm256_add_epi64(_mm256_mul_epu32(left, right), odd));
}

#endif

}  // namespace far::nh
