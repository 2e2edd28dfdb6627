#include "preload/heap/jemalloc_glue.h"

#include <sys/mman.h>
#include <sys/types.h>

#include <cstdlib>
#include <cstring>

#include "preload/heap/dead_pages.h"
#include "preload/kernel.h"

// What the private jemalloc calls instead of libc. Its own mappings are metadata, and stay local.
extern "C" {

// NOLINTNEXTLINE(misc-use-internal-linkage): replaces jemalloc's weak definition.
const char* far_je_malloc_conf = "narenas:1,oversize_threshold:0";

void* far_je_mmap(void* address, std::size_t length, int protection, int flags, int file,
                  off_t offset) {
  void* start = far::kernel::mmap(address, length, protection, flags, file, offset);
  // This is metadata, which is sparse and stays local.
  if (start != MAP_FAILED) far::kernel::madvise(start, length, MADV_NOHUGEPAGE);
  return start;
}

int far_je_munmap(void* address, std::size_t length) {
  return far::kernel::munmap(address, length);
}

int far_je_madvise(void* address, std::size_t length, int advice) {
  return far::kernel::madvise(address, length, advice);
}

// jemalloc clears a block for calloc only if it has been used before, so it may have gone far.
void* far_je_memset(void* start, int value, std::size_t size) {
  if (size < far::kPageSize || value != 0) return std::memset(start, value, size);
  far::shim::dead_pages::clear(start, size);
  return start;
}

int far_je_pthread_atfork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  far::shim::jemalloc_fork_handlers = {before, in_parent, in_child};
  return 0;
}

// MALLOC_CONF and /etc/malloc.conf are meant for some other jemalloc.
char* far_je_secure_getenv(const char*) { return nullptr; }

ssize_t far_je_readlink(const char*, char*, std::size_t) { return -1; }

// Only its profiler, which is off, calls libm; loading that would slow every small program.
double far_je_exp(double) { std::abort(); }
double far_je_log(double) { std::abort(); }
double far_je_round(double) { std::abort(); }
}
