#include "bench/kit/data.h"

#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "bench/kit/random.h"

namespace far::bench {
namespace {

std::span<std::uint64_t> whole_pages(void* block, Bytes size) {
  if (block == nullptr) throw Error("cannot allocate {}", format_size(size));
  std::size_t room = size.count + kPageSize;
  void* start = std::align(kPageSize, size.count, block, room);
  return {static_cast<std::uint64_t*>(start), size.count / kPageSize * kPageWords};
}

}  // namespace

void generate(std::span<std::uint64_t> words, std::uint64_t first) {
  // Each word is the difference of two neighbouring hashes, so sums telescope.
  std::uint64_t previous = mix(first);
  for (std::uint64_t& word : words) {
    const std::uint64_t next = mix(++first);
    word = next - previous;
    previous = next;
  }
}

void Data::read(std::uint64_t first, std::uint64_t count, std::uint64_t rewrites) const {
  const auto run = words_.subspan(first, count);
  const std::uint64_t sum = std::accumulate(run.begin(), run.end(), std::uint64_t{0});
  if (sum != mix(first + count) - mix(first) + rewrites * count) {
    throw Error("wrong data in page {} of {}", first / kPageWords, pages());
  }
}

void Data::rewrite_page(std::uint64_t page, std::uint64_t rewrites) const {
  read(page * kPageWords, kPageWords, rewrites);
  for (std::uint64_t& word : words_.subspan(page * kPageWords, kPageWords)) ++word;
}

Array::Array(Bytes size) : Array(Block(std::malloc(size.count + kPageSize), std::free), size) {}

Array::Array(Block block, Bytes size)
    : Data(whole_pages(block.get(), size)), block_(std::move(block)) {
  generate(words(), 0);
}

}  // namespace far::bench
