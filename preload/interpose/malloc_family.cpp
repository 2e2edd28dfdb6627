// reallocarray and the operators new and delete call these, so they need no interposers of their
// own.

#include <bit>
#include <cstring>

#include "preload/heap/bootstrap.h"
#include "preload/heap/chunk_map.h"
#include "preload/heap/dead_pages.h"
#include "preload/heap/heap.h"
#include "preload/heap/jemalloc.h"
#include "preload/heap/large_blocks.h"
#include "preload/heap/next_allocator.h"
#include "preload/heap/rules.h"
#include "preload/heap/thread_cache.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/settings.h"
#include "preload/thread_role.h"

namespace far::shim {
namespace {

using heap::Content;
using heap::kNaturalAlignment;

/// Served by jemalloc's thread cache, without a look at anything else.
constexpr std::size_t kLargestSmall = kib(32).count;

void* allocate_from_next(std::size_t size, std::size_t alignment, Content content) {
  if (content == Content::zeros) return next_allocator.calloc(1, size);
  if (alignment <= kNaturalAlignment) return next_allocator.malloc(size);
  void* block = nullptr;
  return next_allocator.posix_memalign(&block, alignment, size) == 0 ? block : nullptr;
}

void* allocate_from_heap(std::size_t size, std::size_t alignment, Content content) {
  load_rules();
  return heap::allocate(rules::section_for(size), size, alignment, content);
}

__attribute__((noinline)) void* allocate(std::size_t size, std::size_t alignment, Content content) {
  ensure_started();
  void* block = nullptr;
  if (role != Role::program) {
    block = bootstrap::allocate_from_reserve(size, alignment);
  } else if (next_allocator.malloc != nullptr) {
    block = allocate_from_next(size, alignment, content);
  } else {
    if (!thread_cache.is_bound() && stage == Stage::dormant && settings().config_name.size == 0 &&
        !rules::exist()) {
      block = bootstrap::allocate(size, alignment);
    }
    if (block == nullptr) block = allocate_from_heap(size, alignment, content);
    attach_if_due();
  }
  if (block == nullptr) errno = ENOMEM;
  return block;
}

std::size_t size_of(void* block) {
  if (bootstrap::owns(block)) return bootstrap::size_of(block);
  if (next_allocator.malloc != nullptr) return next_allocator.malloc_usable_size(block);
  const std::size_t size = large_blocks::size_of(block);
  return size > 0 ? size : far_je_sallocx(block, 0);
}

void release(void* block) {
  // What libc frees on the shim's behalf is a few bytes, and its allocator may be locked.
  if (block == nullptr || bootstrap::owns(block) || role != Role::program) return;
  if (next_allocator.malloc != nullptr) return next_allocator.free(block);
  if (rules::exist() || large_blocks::size_of(block) > 0) return heap::release(block);
  far_je_free(block);
  thread_cache.after_free(block);
}

/// Null if the block has to be copied.
void* resize_in_place(void* block, std::size_t old_size, std::size_t size) {
  if (bootstrap::owns(block) || role != Role::program) return size <= old_size ? block : nullptr;
  if (rules::exist() && !rules::may_stay(chunk_map::find(block).section, size)) return nullptr;
  if (large_blocks::size_of(block) > 0) {
    return size >= kChunkSize ? large_blocks::resize(block, size) : nullptr;
  }
  if (size <= old_size && size > old_size / 2) return block;
  if (size <= kLargestSmall || heap::deserves_own_mapping(size)) return nullptr;
  const std::size_t new_size = far_je_xallocx(block, size, 0, 0);
  if (new_size > old_size)
    dead_pages::drop(static_cast<std::byte*>(block) + old_size, new_size - old_size);
  return new_size >= size ? block : nullptr;
}

void* allocate_unaligned(std::size_t size) {
  // far_alloc binds the cache even where the program has an allocator of its own.
  if (size > kLargestSmall || !thread_cache.is_bound() || rules::exist() || role != Role::program ||
      next_allocator.malloc != nullptr) {
    return allocate(size, kNaturalAlignment, Content::any);
  }
  thread_cache.before_allocation();
  void* block = far_je_malloc(std::max(size, kNaturalAlignment));
  if (size >= kPageSize && block != nullptr) dead_pages::drop(block, far_je_sallocx(block, 0));
  attach_if_due();
  return block;
}

void* reallocate(void* block, std::size_t size) {
  if (block == nullptr) return allocate_unaligned(size);
  if (next_allocator.malloc != nullptr && !bootstrap::owns(block) && role == Role::program) {
    return next_allocator.realloc(block, size);
  }
  if (size == 0) {
    release(block);
    return nullptr;
  }
  const std::size_t old_size = size_of(block);
  if (void* resized = resize_in_place(block, old_size, size)) {
    attach_if_due();
    return resized;
  }
  void* copy = allocate_unaligned(size);
  if (copy == nullptr) return nullptr;
  std::memcpy(copy, block, std::min(size, old_size));
  release(block);
  return copy;
}

/// The product, or a size that no allocator can meet.
std::size_t total_size(std::size_t count, std::size_t size) {
  std::size_t total = 0;
  return __builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total;
}

void* allocate_aligned(std::size_t alignment, std::size_t size) {
  if (alignment > SIZE_MAX / 2 + 1) {
    errno = EINVAL;
    return nullptr;
  }
  // Other allocators align their smallest blocks less than naturally.
  return allocate(std::max(size, kNaturalAlignment), std::bit_ceil(alignment), Content::any);
}

}  // namespace
}  // namespace far::shim

using namespace far::shim;

FAR_EXPORT void* malloc(std::size_t size) noexcept { return allocate_unaligned(size); }

FAR_EXPORT void free(void* block) noexcept { release(block); }

// C23's. Another allocator's would be given blocks of the shim's, and sizes that the shim has
// rounded up. These call free by name, since an executable's own malloc may hide the shim's.
FAR_EXPORT void free_sized(void* block, std::size_t) noexcept { free(block); }

FAR_EXPORT void free_aligned_sized(void* block, std::size_t, std::size_t) noexcept { free(block); }

FAR_EXPORT void* calloc(std::size_t count, std::size_t size) noexcept {
  return allocate(total_size(count, size), kNaturalAlignment, Content::zeros);
}

FAR_EXPORT void* realloc(void* block, std::size_t size) noexcept { return reallocate(block, size); }

FAR_EXPORT int posix_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) return EINVAL;
  const far::kernel::ErrnoGuard keep_errno;
  void* block = allocate_aligned(alignment, size);
  if (block == nullptr) return ENOMEM;
  *result = block;
  return 0;
}

FAR_EXPORT void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return allocate_aligned(alignment, size);
}

FAR_EXPORT void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return allocate_aligned(alignment, size);
}

FAR_EXPORT void* valloc(std::size_t size) noexcept {
  return allocate_aligned(far::kPageSize, size);
}

FAR_EXPORT void* pvalloc(std::size_t size) noexcept {
  const std::size_t pages = size / far::kPageSize + (size % far::kPageSize == 0 ? 0 : 1);
  return allocate_aligned(far::kPageSize, total_size(pages, far::kPageSize));
}

FAR_EXPORT std::size_t malloc_usable_size(void* block) noexcept {
  return block == nullptr ? 0 : size_of(block);
}
