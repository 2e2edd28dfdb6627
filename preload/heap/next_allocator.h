#pragma once

#include <cstddef>

namespace far::shim {

/// An allocator that the program brought along. Two allocators cannot be mixed, so the shim passes
/// the whole family on to it, and finds its memory at mmap and sbrk instead.
struct NextAllocator {
  void* (*malloc)(std::size_t);
  void (*free)(void*);
  void* (*calloc)(std::size_t, std::size_t);
  void* (*realloc)(void*, std::size_t);
  int (*posix_memalign)(void**, std::size_t, std::size_t);
  std::size_t (*malloc_usable_size)(void*);
};

/// All null where the shim takes the place of glibc's.
inline constinit NextAllocator next_allocator{};

enum class Glibc : bool { replace, use };
void find_next_allocator(Glibc glibc);
/// Whether the executable, or a library before this one, has a malloc that hides the shim's.
bool program_defines_malloc();

}  // namespace far::shim
