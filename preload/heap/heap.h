#pragma once

#include <cstddef>
#include <cstdint>

/// The shim's own allocator, given the section: jemalloc, or a mapping for a large block.
namespace far::shim::heap {

inline constexpr std::size_t kNaturalAlignment = alignof(std::max_align_t);

enum class Content : bool { any, zeros };

bool deserves_own_mapping(std::size_t size);
/// Null for lack of memory. Keeps errno.
void* allocate(std::uint32_t section, std::size_t size, std::size_t alignment,
               Content content = Content::any);
void release(void* block);

}  // namespace far::shim::heap
