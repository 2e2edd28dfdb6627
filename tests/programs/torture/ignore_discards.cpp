// A preloaded library with a deliberate fault, to show that the random test notices one.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int madvise(void* address, size_t size, int advice) noexcept {
  if (advice == MADV_DONTNEED) return 0;
  return static_cast<int>(syscall(SYS_madvise, address, size, advice));
}
