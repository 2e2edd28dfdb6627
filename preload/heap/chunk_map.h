#pragma once

#include <atomic>
#include <cstdint>

#include "base/units.h"

/// What the shim's allocator has put at each multiple of 2 MiB. It is kept apart from the blocks,
/// so that free() never has to fetch a far page. Reading takes no lock.
namespace far::shim::chunk_map {

namespace detail {
inline constinit std::atomic<std::uint64_t> marked = 0;
}

struct Entry {
  /// The length of the block that has its own mapping, starting here; else zero.
  std::uint64_t block_length : 56;
  std::uint64_t section : 8;
};

Entry find(const void* address);
/// Needs the LayoutLock. Returns false for lack of memory.
bool set(const void* address, Entry entry);

/// For the evictor: these pages have left. A mark only says where a look is worth a system call.
void mark(PageRange range);
/// How many pages have been marked so far, which serves as a clock.
inline Pages departures() { return Pages{detail::marked.load(std::memory_order_relaxed)}; }
/// For compiled loops, which read it themselves.
constexpr const std::atomic<std::uint64_t>* departures_address() { return &detail::marked; }
bool is_marked(PageNumber page);
/// Returns whether any of them had a mark.
bool unmark(PageRange range);

}  // namespace far::shim::chunk_map
