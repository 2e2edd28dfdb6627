#include "preload/heap/heap.h"

#include "preload/heap/chunk_map.h"
#include "preload/heap/dead_pages.h"
#include "preload/heap/jemalloc.h"
#include "preload/heap/large_blocks.h"
#include "preload/heap/thread_cache.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"

namespace far::shim::heap {
namespace {

void* allocate_large(std::uint32_t section, std::size_t size, std::size_t alignment,
                     Content content) {
  void* block = large_blocks::reuse(size, alignment, section);
  if (block != nullptr) {
    content == Content::zeros ? dead_pages::clear(block, size) : dead_pages::drop(block, size);
    return block;
  }
  if (size > dead_pages::most_to_keep()) thread_cache.before_growth();
  return large_blocks::allocate(size, alignment, section);
}

}  // namespace

// Below this, reusing pages that are already there beats mapping new ones, unless the job pages.
bool deserves_own_mapping(std::size_t size) {
  if (size < kChunkSize) return false;
  const Channel* channel = this_process().channel.load(std::memory_order_relaxed);
  return size >= large_blocks::kAlwaysMapped || (channel != nullptr && channel->paging != 0);
}

void* allocate(std::uint32_t section, std::size_t size, std::size_t alignment, Content content) {
  thread_cache.before_allocation();
  if (deserves_own_mapping(size)) return allocate_large(section, size, alignment, content);
  const std::optional<int> flags = thread_cache.allocation_flags(section);
  if (!flags) return nullptr;
  const kernel::ErrnoGuard keep_errno;
  void* block = far_je_mallocx(std::max(size, kNaturalAlignment),
                               *flags | (content == Content::zeros ? MALLOCX_ZERO : 0) |
                                   (alignment > kNaturalAlignment ? MALLOCX_ALIGN(alignment) : 0));
  if (block != nullptr && size >= kPageSize) dead_pages::drop(block, far_je_sallocx(block, 0));
  return block;
}

void release(void* block) {
  if (large_blocks::size_of(block) > 0) return large_blocks::release(block);
  far_je_dallocx(block, thread_cache.free_flags(chunk_map::find(block).section));
  thread_cache.after_free(block);
}

}  // namespace far::shim::heap
