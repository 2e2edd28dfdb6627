#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/units.h"

namespace far::runahead {

/// What fard lately believed of the parts of a process's heap that runs have met. It shares this
/// with the interpreter, for which asking the kernel would be most of the work.
class PresenceTable {
 public:
  enum class Presence : std::uint8_t {
    unknown,
    /// It is heap, so trying to read it can bring it in only from swap.
    local,
    remote,
    /// Never touched, or no part of the heap.
    unused,
  };

  Presence find(PageNumber page) const {
    const Chunk& chunk = chunks_[place_of(page)];
    if (chunk.first.load(std::memory_order_acquire) != first_of(page)) return Presence::unknown;
    const std::uint8_t four =
        chunk.pages[page.index % kChunkPages.count / 4].load(std::memory_order_relaxed);
    return static_cast<Presence>(four >> page.index % 4 * 2 & 3U);
  }

  /// Fills in the chunk of `page`, from `presence_of(index in the chunk)`.
  void describe(PageNumber page, auto presence_of) {
    Chunk& chunk = chunks_[place_of(page)];
    forget(page);
    for (std::size_t index = 0; index < kChunkPages.count; index += 4) {
      unsigned four = 0;
      for (unsigned each = 0; each < 4; ++each)
        four |= static_cast<unsigned>(presence_of(index + each)) << each * 2;
      chunk.pages[index / 4].store(four, std::memory_order_relaxed);
    }
    chunk.first.store(first_of(page), std::memory_order_release);
  }
  /// `range` lies in one chunk, and is ignored unless that is described.
  void update(PageRange range, Presence presence) {
    Chunk& chunk = chunks_[place_of(range.first)];
    if (chunk.first.load(std::memory_order_relaxed) != first_of(range.first)) return;
    for (PageNumber page = range.first; page < range.end; ++page) {
      auto& four = chunk.pages[page.index % kChunkPages.count / 4];
      const unsigned shift = page.index % 4 * 2;
      four.store((four.load(std::memory_order_relaxed) & ~(3U << shift)) |
                     static_cast<unsigned>(presence) << shift,
                 std::memory_order_relaxed);
    }
  }
  /// Its whole chunk.
  void forget(PageNumber page) {
    chunks_[place_of(page)].first.store(0, std::memory_order_relaxed);
  }

 private:
  /// Enough for 64 GiB in one piece. Only those in use take memory.
  static constexpr std::size_t kChunks = 32768;

  struct Chunk {
    /// One more than its first page, or zero.
    std::atomic<std::uint64_t> first;
    std::array<std::atomic<std::uint8_t>, kChunkPages.count / 4> pages;
  };

  static std::size_t place_of(PageNumber page) { return page.index / kChunkPages.count % kChunks; }
  static std::uint64_t first_of(PageNumber page) {
    return page.rounded_down(kChunkPages).index + 1;
  }

  std::array<Chunk, kChunks> chunks_;
};

}  // namespace far::runahead
