#include "base/digest.h"

// libfar.so loads no library but libc.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <numeric>

#include "base/nh.h"

namespace far {
namespace {

constexpr std::size_t kPasses = DigestKey::kPasses;
constexpr std::size_t kBlock = DigestKey::kBlockWords;
using Sums = std::array<std::uint64_t, kPasses>;

/// The sums are secret and evenly spread, so a plain hash is enough to shorten them.
Digest shorten(const Sums& sums, KeyId key) {
  const XXH128_hash_t hash = XXH3_128bits(sums.data(), sizeof(sums));
  Digest digest{.key = key};
  std::memcpy(digest.hash.data(), &hash, sizeof digest.hash);
  return digest;
}

Digest digest_portable(const DigestKey& key, const std::byte* page) {
  Sums sums{};
  for (std::size_t start = 0; start < DigestKey::kPageWords; start += kBlock) {
    nh::add_block<kBlock>(sums, &key.words[start], page + start * sizeof(std::uint32_t));
  }
  return shorten(sums, key.id);
}

#ifdef __x86_64__

/// The page is seldom in this core's cache, and the one after it usually comes next.
constexpr std::size_t kLookAhead = 2048;

template <typename Vector>
Digest add_lanes(const Vector* passes, KeyId key) {
  Sums sums{};
  for (std::size_t pass = 0; pass < kPasses; ++pass) {
    std::array<std::uint64_t, sizeof(Vector) / sizeof(std::uint64_t)> lanes;
    std::memcpy(lanes.data(), &passes[pass], sizeof(lanes));
    sums[pass] = std::accumulate(lanes.begin(), lanes.end(), std::uint64_t{0});
  }
  return shorten(sums, key);
}

[[gnu::target("avx2")]] Digest digest_avx2(const DigestKey& key, const std::byte* page) {
  const auto* data = reinterpret_cast<const __m256i*>(page);
  const auto* keys = reinterpret_cast<const __m256i*>(key.words.data());
  __m256i sums[kPasses]{};
  for (std::size_t block = 0; block < kPageSize / sizeof(__m256i); block += 4) {
    for (std::size_t at = block; at < block + 2; ++at) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(data + at * 2 - block) + kLookAhead);
      const __m256i first = _mm256_loadu_si256(data + at);
      const __m256i second = _mm256_loadu_si256(data + at + 2);
#pragma GCC unroll 4
      for (std::size_t pass = 0; pass < kPasses; ++pass) {
        const __m256i left = _mm256_add_epi32(first, keys[at + 4 * pass]);
        const __m256i right = _mm256_add_epi32(second, keys[at + 2 + 4 * pass]);
        sums[pass] = nh::add_products(sums[pass], left, right);
      }
    }
  }
  return add_lanes(sums, key.id);
}

[[gnu::target("avx512f")]] Digest digest_avx512(const DigestKey& key, const std::byte* page) {
  // The unmasked intrinsics make GCC 12 warn about its own header; these compile to the same code.
  constexpr __mmask8 kAll = 0xff;
  const auto* data = reinterpret_cast<const __m512i*>(page);
  const auto* keys = reinterpret_cast<const __m512i*>(key.words.data());
  __m512i sums[kPasses]{};
  for (std::size_t at = 0; at < kPageSize / sizeof(__m512i); at += 2) {
    for (const std::size_t line : {at, at + 1})
      __builtin_prefetch(reinterpret_cast<const std::byte*>(data + line) + kLookAhead);
    const __m512i first = _mm512_loadu_si512(data + at);
    const __m512i second = _mm512_loadu_si512(data + at + 1);
#pragma GCC unroll 4
    for (std::size_t pass = 0; pass < kPasses; ++pass) {
      const __m512i left = _mm512_add_epi32(first, keys[at + 2 * pass]);
      const __m512i right = _mm512_add_epi32(second, keys[at + 1 + 2 * pass]);
      const __m512i even = _mm512_maskz_mul_epu32(kAll, left, right);
      const __m512i odd = _mm512_maskz_mul_epu32(kAll, _mm512_maskz_srli_epi64(kAll, left, 32),
                                                 _mm512_maskz_srli_epi64(kAll, right, 32));
      sums[pass] = _mm512_add_epi64(sums[pass], _mm512_add_epi64(even, odd));
    }
  }
  return add_lanes(sums, key.id);
}

#endif

}  // namespace

std::span<const DigestFunction> digest_functions() {
#ifdef __x86_64__
  static constexpr std::array kAll{digest_avx512, digest_avx2, digest_portable};
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return kAll;
  return std::span(kAll).last(__builtin_cpu_supports("avx2") ? 2 : 1);
#else
  static constexpr std::array kAll{digest_portable};
  return kAll;
#endif
}

}  // namespace far
