#pragma once

#include <jemalloc/jemalloc.h>

#include <cstddef>

/// The shim's private jemalloc. jemalloc.syms gives its entry points these names, so that they
/// cannot meet those of a jemalloc that the program brings.
extern "C" {
void* far_je_malloc(std::size_t size);
void far_je_free(void* block);
void* far_je_mallocx(std::size_t size, int flags);
std::size_t far_je_xallocx(void* block, std::size_t size, std::size_t extra, int flags);
std::size_t far_je_sallocx(const void* block, int flags);
void far_je_dallocx(void* block, int flags);
int far_je_mallctl(const char* name, void* old_value, std::size_t* old_size, void* new_value,
                   std::size_t new_size);
}
