#include <cstddef>
#include <cstdlib>

/// An allocation that belongs to another module. Touching the block rules out a tail call.
extern "C" void* allocate_in_plugin(std::size_t size) {
  void* block = std::malloc(size);
  asm volatile("" : : "r"(block) : "memory");
  return block;
}
