#include "preload/heap/chunk_map.h"

#include <array>

#include "preload/kernel.h"

namespace far::shim::chunk_map {
namespace {

constexpr std::size_t kLeafEntries = 1U << 14U;
constexpr std::size_t kAddressBits = 48;
constexpr Pages kWordPages{64};

struct Leaf {
  std::array<Entry, kLeafEntries> entries;
  std::array<std::atomic<std::uint64_t>, kLeafEntries * kChunkPages.count / kWordPages.count> marks;
};

constinit std::array<std::atomic<Leaf*>, (1ULL << kAddressBits) / kChunkSize / kLeafEntries>
    leaves{};

std::size_t chunk_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % (1ULL << kAddressBits) / kChunkSize;
}

/// Calls `visit(word, bits)` for the marks of `range`.
template <typename Visit>
void for_each_word(PageRange range, Visit visit) {
  while (!range.empty()) {
    const PageNumber base = range.first.rounded_down(kWordPages);
    const PageRange part = range.within(PageRange::of(base, kWordPages));
    const std::size_t chunk = chunk_of(kernel::pointer_to(base));
    if (Leaf* leaf = leaves[chunk / kLeafEntries].load(std::memory_order_acquire)) {
      visit(leaf->marks[base.index / kWordPages.count % leaf->marks.size()],
            ~0ULL >> (kWordPages - part.size()).count << (part.first - base).count);
    }
    range.first = part.end;
  }
}

}  // namespace

Entry find(const void* address) {
  const std::size_t chunk = chunk_of(address);
  const Leaf* leaf = leaves[chunk / kLeafEntries].load(std::memory_order_acquire);
  return leaf == nullptr ? Entry{} : leaf->entries[chunk % kLeafEntries];
}

bool set(const void* address, Entry entry) {
  const std::size_t chunk = chunk_of(address);
  std::atomic<Leaf*>& leaf = leaves[chunk / kLeafEntries];
  if (leaf == nullptr) leaf = reinterpret_cast<Leaf*>(kernel::map_local(sizeof(Leaf)));
  if (leaf == nullptr) return false;
  leaf.load()->entries[chunk % kLeafEntries] = entry;
  return true;
}

void mark(PageRange range) {
  detail::marked += range.size().count;
  for_each_word(range, [](std::atomic<std::uint64_t>& word, std::uint64_t bits) { word |= bits; });
}

bool is_marked(PageNumber page) {
  bool found = false;
  for_each_word(PageRange::of(page, Pages{1}),
                [&](const std::atomic<std::uint64_t>& word, std::uint64_t bits) {
                  found = (word.load(std::memory_order_relaxed) & bits) != 0;
                });
  return found;
}

bool unmark(PageRange range) {
  if (departures() == Pages{}) return false;
  bool found = false;
  for_each_word(range, [&](std::atomic<std::uint64_t>& word, std::uint64_t bits) {
    if ((word.load(std::memory_order_relaxed) & bits) == 0) return;
    word &= ~bits;
    found = true;
  });
  return found;
}

}  // namespace far::shim::chunk_map
