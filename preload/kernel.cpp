#include "preload/kernel.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <ctime>

#include "preload/thread_role.h"

namespace far::kernel {
namespace {

long word(const void* pointer) { return reinterpret_cast<long>(pointer); }
long word(std::size_t size) { return static_cast<long>(size); }

}  // namespace

long call(long number, long a, long b, long c, long d, long e, long f) {
  register long fourth asm("r10") = d;
  register long fifth asm("r8") = e;
  register long sixth asm("r9") = f;
  long result = number;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  constexpr long kLastError = 4095;
  if (result >= 0 || result < -kLastError) return result;
  errno = static_cast<int>(-result);
  return -1;
}

void* mmap(void* address, std::size_t length, int protection, int flags, int file, long offset) {
  return reinterpret_cast<void*>(
      call(SYS_mmap, word(address), word(length), protection, flags, file, offset));
}

int munmap(void* address, std::size_t length) {
  return static_cast<int>(call(SYS_munmap, word(address), word(length)));
}

void* mremap(void* address, std::size_t length, std::size_t new_length, int flags, void* target) {
  return reinterpret_cast<void*>(
      call(SYS_mremap, word(address), word(length), word(new_length), flags, word(target)));
}

int madvise(void* address, std::size_t length, int advice) {
  return static_cast<int>(call(SYS_madvise, word(address), word(length), advice));
}

int madvise(PageRange range, int advice) {
  return madvise(pointer_to(range.first), range.length(), advice);
}

int mprotect(void* address, std::size_t length, int protection) {
  return static_cast<int>(call(SYS_mprotect, word(address), word(length), protection));
}

std::byte* map_aligned(std::size_t length, std::size_t alignment, int protection, int flags) {
  std::size_t padded = 0;
  if (__builtin_add_overflow(length, alignment - kPageSize, &padded)) return nullptr;
  void* mapped = mmap(nullptr, padded, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapped) & (alignment - 1);
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  if (lead + length < padded) munmap(start + length, padded - lead - length);
  return start;
}

std::byte* map_local(std::size_t length, std::size_t alignment) {
  // Mapped without access first, or a program's mlockall(MCL_FUTURE) would fill it.
  const std::size_t whole = to_bytes(to_pages(Bytes{length})).count;
  std::byte* start = map_aligned(whole, alignment, PROT_NONE, MAP_NORESERVE);
  if (start == nullptr) return nullptr;
  if (shim::may_call_freely()) ::munlock(start, whole);
  // Where huge pages are always on, as in Debian, a sparse table would take 2 MiB for each entry.
  madvise(start, whole, MADV_NOHUGEPAGE);
  if (mprotect(start, whole, PROT_READ | PROT_WRITE) == 0) return start;
  munmap(start, whole);
  return nullptr;
}

void find_resident(PageRange range, unsigned char* presence) {
  Pages reach = range.size();
  while (!range.empty()) {
    const PageRange part = range.within(PageRange::of(range.first, reach));
    if (::mincore(pointer_to(part.first), part.length(), presence) == 0) {
      reach = reach * 2;
    } else if (part.size() > Pages{1}) {
      reach = part.size() / 2;
      continue;
    } else {
      *presence = 0;
    }
    presence += part.size().count;
    range.first = part.end;
  }
}

bool is_resident(PageNumber page) {
  if (!shim::may_call_freely()) return true;
  unsigned char flags = 0;
  return ::mincore(pointer_to(page), kPageSize, &flags) == 0 && (flags & 1U) != 0;
}

bool is_locked(PageNumber page) {
  // Not libc's, which is a cancellation point.
  return shim::may_call_freely() &&
         ::syscall(SYS_msync, pointer_to(page), kPageSize, long{MS_INVALIDATE}) != 0 &&
         errno == EBUSY;
}

bool is_readable(const void* start, std::size_t length) {
  const ErrnoGuard keep_errno;
  const PageRange range = pages_touched(start, length);
  return !range.empty() && madvise(range, MADV_POPULATE_READ) == 0;
}

void await_end_of(pid_t thread) {
  const ErrnoGuard keep_errno;
  while (::tgkill(::getpid(), thread, 0) == 0) sleep_us(20);
}

void wait_while(std::atomic<std::uint32_t>& word, std::uint32_t value, long milliseconds) {
  const timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, &timeout, nullptr, 0);
}

void wake(std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void sleep_us(long microseconds) {
  // libc's sleeps are cancellation points, and a seccomp filter is likelier to allow a futex.
  const ErrnoGuard keep_errno;
  const timespec pause{microseconds / 1'000'000, microseconds % 1'000'000 * 1000};
  const std::uint32_t unchanging = 0;
  call(SYS_futex, word(&unchanging), FUTEX_WAIT_PRIVATE, 0, word(&pause));
}

std::int64_t now_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

std::uint64_t set_signal_mask(std::uint64_t mask) {
  std::uint64_t before = 0;
  call(SYS_rt_sigprocmask, SIG_SETMASK, word(&mask), word(&before), word(sizeof mask));
  return before;
}

}  // namespace far::kernel
