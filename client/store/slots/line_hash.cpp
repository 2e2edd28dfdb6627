#include "client/store/slots/line_hash.h"

#include "base/nh.h"

namespace far::store {
namespace {

constexpr std::size_t kPasses = LineHashKey::kPasses;
constexpr std::size_t kBlock = LineHashKey::kBlockWords;

void hash_portable(const LineHashKey& key, const std::byte* lines, Bytes line,
                   std::span<LineHash> hashes) {
  for (LineHash& hash : hashes) {
    LineHash sums{};
    for (std::size_t start = 0; start < line.count / sizeof(std::uint32_t); start += kBlock) {
      nh::add_block<kBlock>(sums, &key.words[start], lines);
      lines += kBlock * sizeof(std::uint32_t);
    }
    hash = sums;
  }
}

#ifdef __x86_64__

/// In each half, the sum of the two words of `first`, then that of `second`.
[[gnu::target("avx2")]] __m256i add_pairs(__m256i first, __m256i second) {
  return _mm256_add_epi64(_mm256_unpacklo_epi64(first, second),
                          _mm256_unpackhi_epi64(first, second));
}

[[gnu::target("avx2")]] void hash_avx2(const LineHashKey& key, const std::byte* lines, Bytes line,
                                       std::span<LineHash> hashes) {
  const auto* data = reinterpret_cast<const __m256i*>(lines);
  const auto* keys = reinterpret_cast<const __m256i*>(key.words.data());
  for (LineHash& hash : hashes) {
    __m256i sums[kPasses]{};
    for (std::size_t at = 0; at < line.count / sizeof(__m256i); at += 2) {
      const __m256i first = _mm256_loadu_si256(data++);
      const __m256i second = _mm256_loadu_si256(data++);
#pragma GCC unroll 4
      for (std::size_t pass = 0; pass < kPasses; ++pass) {
        const __m256i left = _mm256_add_epi32(first, keys[at + 2 * pass]);
        const __m256i right = _mm256_add_epi32(second, keys[at + 1 + 2 * pass]);
        sums[pass] = nh::add_products(sums[pass], left, right);
      }
    }
    const __m256i low = add_pairs(sums[0], sums[1]);
    const __m256i high = add_pairs(sums[2], sums[3]);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(hash.data()),
                        _mm256_add_epi64(_mm256_permute2x128_si256(low, high, 0x20),
                                         _mm256_permute2x128_si256(low, high, 0x31)));
  }
}

#endif

}  // namespace

std::span<const LineHashFunction> line_hash_functions() {
#ifdef __x86_64__
  static constexpr std::array kAll{hash_avx2, hash_portable};
  return std::span(kAll).last(__builtin_cpu_supports("avx2") ? 2 : 1);
#else
  static constexpr std::array kAll{hash_portable};
  return kAll;
#endif
}

}  // namespace far::store
