#pragma once

#include <cstddef>
#include <cstdint>

/// Functions for the interpreter to follow, compiled as a program's would be.
namespace far::runahead::subjects {

using Word = std::uint64_t;

Word xxh3(const char* text, std::size_t size);
Word xxh64(const char* text, std::size_t size);
Word standard_hash(const char* text, std::size_t size);
Word crc32c(const char* text, std::size_t size);
/// SipHash-1-3, as in Rust's tables.
Word siphash(const char* text, std::size_t size);

// Each of these uses `table[indexes[i]]`, for every i in turn.
Word sum(const Word* table, const Word* indexes, std::size_t count);
void increment(Word* table, const Word* indexes, std::size_t count);
/// Through a direct call, and from there an indirect one.
Word sum_by_calls(const Word* table, const Word* indexes, std::size_t count);
/// `count` is a multiple of four. It needs AVX2, but only to be run natively.
Word sum_by_gathers(const Word* table, const Word* indexes, std::size_t count);
extern thread_local const Word* table_of_thread;
Word sum_in_thread(const Word* indexes, std::size_t count);
/// Also calls stir(i), whose result it only adds.
Word sum_and_stir(const Word* table, const Word* indexes, std::size_t count);
/// Each index has been mixed with stir(i) by exclusive or.
Word sum_by_stirring(const Word* table, const Word* indexes, std::size_t count);
/// A few thousand instructions that use no memory.
Word stir(Word seed);

/// Goes over records that start with their length in words, and returns where the last one ends.
const Word* skip_records(const Word* record, std::size_t count);

struct Entry {
  const Word* key;
  Word value;
};

/// Sums the values of the keys that are in their buckets. A key is its own hash.
Word look_up(const Entry* const* buckets, const Word* keys, std::size_t count);

}  // namespace far::runahead::subjects
