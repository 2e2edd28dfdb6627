// A library that allocates, and that has thread-local storage for the loader to lock.

#include <cstdlib>

thread_local int calls = 0;

extern "C" void* allocate(std::size_t size) { return ++calls, std::malloc(size); }
extern "C" void release(void* block) { std::free(block); }
