#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/units.h"

namespace far::bench {

inline constexpr std::uint64_t kPageWords = kPageSize / sizeof(std::uint64_t);

/// Writes the words that belong at positions `first` onwards. They are incompressible, yet the sum
/// of any run of them is known at once, so checking a page costs no more than reading it.
void generate(std::span<std::uint64_t> words, std::uint64_t first);

/// A view of generated words. Every read is checked, and throws Error if it is wrong.
class Data {
 public:
  explicit Data(std::span<std::uint64_t> words) : words_(words) {}

  std::uint64_t pages() const { return words_.size() / kPageWords; }
  std::span<std::uint64_t> words() const { return words_; }

  /// `rewrites` is how often the words' page has been rewritten.
  void read(std::uint64_t first, std::uint64_t count, std::uint64_t rewrites = 0) const;
  void read_page(std::uint64_t page) const { read(page * kPageWords, kPageWords); }
  /// Reads a page, then changes every word of it.
  void rewrite_page(std::uint64_t page, std::uint64_t rewrites) const;

 private:
  std::span<std::uint64_t> words_;
};

/// Generated words in one block from malloc, starting on a page boundary.
class Array : public Data {
 public:
  explicit Array(Bytes size);

 private:
  using Block = std::unique_ptr<void, void (*)(void*)>;
  Array(Block block, Bytes size);

  Block block_;
};

}  // namespace far::bench
