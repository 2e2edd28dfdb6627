#include "tests/runahead/subjects.h"

#include <immintrin.h>
#include <xxhash.h>

#include <bit>
#include <cstring>
#include <string_view>

namespace far::runahead::subjects {
namespace {

Word read_at(const Word* table, Word index) { return table[index]; }

Word (*volatile reader)(const Word*, Word) = read_at;
Word (*volatile stirrer)(Word) = stir;

[[gnu::noinline]] Word read_through_pointer(const Word* table, Word index) {
  return reader(table, index) + 1;
}

}  // namespace

Word xxh3(const char* text, std::size_t size) { return XXH3_64bits(text, size); }

Word xxh64(const char* text, std::size_t size) { return XXH64(text, size, 1); }

Word standard_hash(const char* text, std::size_t size) {
  return std::hash<std::string_view>()({text, size});
}

__attribute__((target("sse4.2"))) Word crc32c(const char* text, std::size_t size) {
  Word crc = UINT32_MAX;
  for (Word word = 0; size >= sizeof word; size -= sizeof word, text += sizeof word) {
    std::memcpy(&word, text, sizeof word);
    crc = _mm_crc32_u64(crc, word);
  }
  for (; size > 0; --size) crc = _mm_crc32_u8(crc, *text++);
  return crc ^ UINT32_MAX;
}

Word siphash(const char* text, std::size_t size) {
  Word a = 0x736f6d6570736575, b = 0x646f72616e646f6d;
  Word c = 0x6c7967656e657261, d = 0x7465646279746573;
  const auto mix = [&] {
    a += b, b = std::rotl(b, 13) ^ a, a = std::rotl(a, 32);
    c += d, d = std::rotl(d, 16) ^ c;
    a += d, d = std::rotl(d, 21) ^ a;
    c += b, b = std::rotl(b, 17) ^ c, c = std::rotl(c, 32);
  };
  const auto absorb = [&](Word word) { d ^= word, mix(), a ^= word; };
  Word last = size << 56U;
  for (Word word = 0; size >= sizeof word; size -= sizeof word, text += sizeof word) {
    std::memcpy(&word, text, sizeof word);
    absorb(word);
  }
  std::memcpy(&last, text, size);
  absorb(last);
  c ^= 0xff;
  for (int round = 0; round < 3; ++round) mix();
  return a ^ b ^ c ^ d;
}

Word sum(const Word* table, const Word* indexes, std::size_t count) {
  Word total = 0;
  for (std::size_t i = 0; i < count; ++i) total += table[indexes[i]];
  return total;
}

void increment(Word* table, const Word* indexes, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) ++table[indexes[i]];
}

Word sum_by_calls(const Word* table, const Word* indexes, std::size_t count) {
  Word total = 0;
  for (std::size_t i = 0; i < count; ++i) total += read_through_pointer(table, indexes[i]);
  return total;
}

__attribute__((target("avx2"))) Word sum_by_gathers(const Word* table, const Word* indexes,
                                                    std::size_t count) {
  __m256i totals{};
  for (std::size_t i = 0; i < count; i += 4) {
    const __m256i four = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(indexes + i));
    totals += _mm256_i64gather_epi64(reinterpret_cast<const long long*>(table), four, sizeof(Word));
  }
  return totals[0] + totals[1] + totals[2] + totals[3];
}

thread_local const Word* table_of_thread = nullptr;

Word sum_in_thread(const Word* indexes, std::size_t count) {
  return sum(table_of_thread, indexes, count);
}

Word stir(Word seed) {
  for (int round = 0; round < 500; ++round) seed = (seed ^ seed >> 29U) * 0x9e3779b97f4a7c15ULL + 1;
  return seed;
}

Word sum_and_stir(const Word* table, const Word* indexes, std::size_t count) {
  Word total = 0;
  for (std::size_t i = 0; i < count; ++i) total += table[indexes[i]] + stirrer(i);
  return total;
}

Word sum_by_stirring(const Word* table, const Word* indexes, std::size_t count) {
  Word total = 0;
  for (std::size_t i = 0; i < count; ++i) total += table[indexes[i] ^ stirrer(i)];
  return total;
}

const Word* skip_records(const Word* record, std::size_t count) {
  for (; count > 0; --count) record += *record;
  return record;
}

Word look_up(const Entry* const* buckets, const Word* keys, std::size_t count) {
  Word total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Entry* entry = buckets[keys[i]];
    if (entry != nullptr && *entry->key == keys[i]) total += entry->value;
  }
  return total;
}

}  // namespace far::runahead::subjects
