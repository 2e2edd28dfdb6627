#pragma once

#include <cstddef>
#include <cstdint>

#include "base/units.h"
#include "preload/heap/chunk_map.h"

/// Blocks with a mapping each: they grow without a copy, and free their far pages at once.
namespace far::shim::large_blocks {

/// From this size on a block has its own mapping even in a job that has room.
inline constexpr std::size_t kAlwaysMapped = mib(32).count;

/// Zeros that start a chunk, tracked as heap of `section`, or null. `length` is in whole pages.
std::byte* map(std::size_t length, std::size_t alignment, std::uint32_t section);

void* allocate(std::size_t size, std::size_t alignment, std::uint32_t section);
/// A block that was freed, with any content, or null.
void* reuse(std::size_t size, std::size_t alignment, std::uint32_t section);
/// Null if the block has to be copied instead.
void* resize(void* block, std::size_t size);
void release(void* block);

/// Zero for any other allocation.
inline std::size_t size_of(const void* block) {
  const bool starts_chunk = reinterpret_cast<std::uintptr_t>(block) % kChunkSize == 0;
  return starts_chunk ? chunk_map::find(block).block_length : 0;
}

}  // namespace far::shim::large_blocks
