#pragma once

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "base/units.h"

#define FAR_EXPORT extern "C" __attribute__((visibility("default")))

/// The kernel's memory calls, without the interposers of the same names.
namespace far::kernel {

/// Like libc's syscall(), which the shim takes over and another library may patch.
long call(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0, long f = 0);

void* mmap(void* address, std::size_t length, int protection, int flags, int file, long offset);
int munmap(void* address, std::size_t length);
void* mremap(void* address, std::size_t length, std::size_t new_length, int flags, void* target);
int madvise(void* address, std::size_t length, int advice);
int madvise(PageRange range, int advice);
int mprotect(void* address, std::size_t length, int protection);

/// Private zeros that start at a multiple of `alignment`, or null.
std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection, int flags);
/// Private zeros for the shim's own use, which take memory only where they are written, or null.
std::byte* map_local(std::size_t length, std::size_t alignment = kPageSize);
/// A thread that may not ask takes every page for resident, and none for locked.
bool is_resident(PageNumber page);
bool is_locked(PageNumber page);
/// Programs probe for a call with bad pointers, and expect an error.
bool is_readable(const void* start, std::size_t length);
/// mincore, for a range that may have gaps. Writes a byte for each page.
void find_resident(PageRange range, unsigned char* presence);

/// Returns when `word` no longer holds `value`, on a signal, or after `milliseconds`.
void wait_while(std::atomic<std::uint32_t>& word, std::uint32_t value, long milliseconds = 1000);
void wake(std::atomic<std::uint32_t>& word);
void sleep_us(long microseconds);
std::int64_t now_ms();
/// A thread that has been joined still counts as one for a moment.
void await_end_of(pid_t thread);

/// Sets the calling thread's signal mask and returns the old one. Unlike libc's, it can block the
/// signals that libc uses itself.
std::uint64_t set_signal_mask(std::uint64_t mask);

inline std::byte* pointer_to(PageNumber page) {
  return reinterpret_cast<std::byte*>(page.address());
}
inline PageNumber page_of(const void* pointer) {
  return PageNumber::containing(reinterpret_cast<std::uintptr_t>(pointer));
}
inline PageRange pages_of(const void* pointer, std::size_t length) {
  return PageRange::of(page_of(pointer), to_pages(Bytes{length}));
}

/// The pages that these bytes touch; none if they wrap around.
inline PageRange pages_touched(const void* start, std::size_t size) {
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  if (size == 0 || first + size < first) return {};
  return {PageNumber::containing(first), PageNumber::containing(first + size - 1) + Pages{1}};
}

/// Leaves errno as it found it.
class ErrnoGuard {
 public:
  ErrnoGuard() = default;
  ErrnoGuard(ErrnoGuard&&) = delete;
  ~ErrnoGuard() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace far::kernel
