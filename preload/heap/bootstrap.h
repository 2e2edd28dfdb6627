#pragma once

#include <cstddef>
#include <cstdint>

/// Hands out a process's first allocations from a fixed local area, and never reuses them. Most
/// short programs need no more, and so never pay for starting a real allocator.
namespace far::shim::bootstrap {

inline constexpr std::size_t kSize = 512 * 1024UL;
/// Kept for what libc allocates on the shim's behalf, when no real allocator can be entered.
inline constexpr std::size_t kReserve = 128 * 1024UL;
// NOLINTNEXTLINE(bugprone-dynamic-static-initializers): constinit rules that out.
alignas(64) inline constinit std::byte area[kSize + kReserve];

inline bool owns(const void* block) {
  return reinterpret_cast<std::uintptr_t>(block) - reinterpret_cast<std::uintptr_t>(area) <
         sizeof area;
}

/// Zeros, or null when the area is used up.
void* allocate(std::size_t size, std::size_t alignment);
void* allocate_from_reserve(std::size_t size, std::size_t alignment);
/// Takes back what the last evictor's pthread_create allocated; that thread is gone.
void reuse_reserve();
std::size_t size_of(const void* block);

}  // namespace far::shim::bootstrap
