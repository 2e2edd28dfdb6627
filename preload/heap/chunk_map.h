#pragma once

#include <cstdint>

/// What the shim's allocator has put at each multiple of 2 MiB. It is kept apart from the blocks,
/// so that free() never has to fetch a far page. Reading takes no lock.
namespace far::shim::chunk_map {

struct Entry {
  /// The length of the block that has its own mapping, starting here; else zero.
  std::uint64_t block_length : 56;
  std::uint64_t section : 8;
};

Entry find(const void* address);
/// Needs the LayoutLock. Returns false for lack of memory.
bool set(const void* address, Entry entry);

}  // namespace far::shim::chunk_map
