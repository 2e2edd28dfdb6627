#include "preload/heap/large_blocks.h"

#include <sys/mman.h>

#include "preload/heap/memory_hooks.h"
#include "preload/heap/remap.h"
#include "preload/heap/rules.h"
#include "preload/heap/spare_blocks.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "proto/shim_messages.h"

namespace far::shim::large_blocks {
namespace {

constexpr std::size_t kLargest = 1ULL << 47U;

std::size_t whole_pages(std::size_t size) { return to_bytes(to_pages(Bytes{size})).count; }

chunk_map::Entry entry_for(std::size_t length, std::uint32_t section) {
  // A profiled object counts as the last section, whose blocks no thread then caches.
  return {length, static_cast<std::uint8_t>(std::min<std::size_t>(section, kMostSections - 1))};
}

std::byte* map_and_mark(std::size_t length, std::size_t alignment, std::uint32_t section,
                        bool is_block) {
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  std::byte* start =
      kernel::map_aligned(length, std::max(alignment, kChunkSize), PROT_READ | PROT_WRITE, 0);
  if (start == nullptr) return nullptr;
  for (std::size_t offset = 0; offset < (is_block ? 1 : length); offset += kChunkSize) {
    if (chunk_map::set(start + offset, entry_for(is_block ? length : 0, section))) continue;
    kernel::munmap(start, length);
    return nullptr;
  }
  tracker::on_mapped(kernel::pages_of(start, length), section, Owner::allocator);
  return start;
}

/// Moves the mapping to a new place that starts a chunk.
void* move(void* block, std::size_t length, std::size_t new_length) {
  // Writable, so that a lack of memory shows here, before mremap has unmapped anything.
  std::byte* target = kernel::map_aligned(new_length, kChunkSize, PROT_READ | PROT_WRITE, 0);
  if (target == nullptr) return MAP_FAILED;
  void* moved = chunk_map::set(target, {})
                    ? remap(block, length, new_length, MREMAP_MAYMOVE | MREMAP_FIXED, target)
                    : MAP_FAILED;
  if (moved == MAP_FAILED) kernel::munmap(target, new_length);
  return moved;
}

}  // namespace

std::byte* map(std::size_t length, std::size_t alignment, std::uint32_t section) {
  return map_and_mark(length, alignment, section, false);
}

void* allocate(std::size_t size, std::size_t alignment, std::uint32_t section) {
  return size > kLargest ? nullptr : map_and_mark(whole_pages(size), alignment, section, true);
}

void* reuse(std::size_t size, std::size_t alignment, std::uint32_t section) {
  if (size > kLargest || alignment > kChunkSize || section != 0) return nullptr;
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  std::byte* block = spare_blocks::take(whole_pages(size));
  if (block != nullptr) chunk_map::set(block, entry_for(whole_pages(size), section));
  return block;
}

void* resize(void* block, std::size_t size) {
  if (size > kLargest) return nullptr;
  const chunk_map::Entry entry = chunk_map::find(block);
  const std::size_t length = entry.block_length;
  const std::size_t new_length = whole_pages(size);
  if (new_length == length) return block;

  memory_hooks::tell_all(block, length);
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  void* resized = kernel::mremap(block, length, new_length, 0, nullptr);
  if (resized == MAP_FAILED && errno == ENOMEM) resized = move(block, length, new_length);
  if (resized == MAP_FAILED) return nullptr;
  chunk_map::set(block, {});
  chunk_map::set(resized, entry_for(new_length, entry.section));
  tracker::on_remapped(kernel::pages_of(block, length), kernel::pages_of(resized, new_length),
                       false);
  return resized;
}

void release(void* block) {
  const chunk_map::Entry entry = chunk_map::find(block);
  const std::size_t length = entry.block_length;
  memory_hooks::tell_all(block, length);
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  chunk_map::set(block, {});
  // Phases and profiles go by mappings. And glibc too unmaps the largest blocks, so a program may
  // count on that to undo its mprotect, mlock or madvise.
  const bool may_keep = length < kAlwaysMapped && entry.section == 0 && !rules::exist();
  spare_blocks::give(static_cast<std::byte*>(block), length, may_keep);
}

}  // namespace far::shim::large_blocks
