#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include <cstddef>
#include <span>

namespace far::compat {

inline constexpr std::size_t kPage = 4096;
inline constexpr std::size_t kMiB = 1024 * 1024UL;
inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

using Memory = std::span<std::byte>;

/// The address-space calls, made through their own functions in libc or by number. A call by number
/// goes through libc's syscall(), or straight to the kernel, where the shim cannot see it.
/// They return what the call returns, except that a failed mapping is empty.
struct Calls {
  bool raw = false;
  bool through_syscall = false;

  const char* name() const { return !raw ? "libc" : through_syscall ? "syscall" : "raw"; }
  Memory map(void* address, std::size_t size, int protection, int flags, int file = -1) const;
  Memory remap(Memory old, std::size_t size, int flags, void* target = nullptr) const;
  int unmap(Memory memory) const;
  int advise(Memory memory, int advice) const;
  int protect(Memory memory, int protection) const;
  int lock(Memory memory, unsigned flags = 0) const;
  int unlock(Memory memory) const;
  int lock_all(int flags) const;
  int unlock_all() const;
  pid_t fork() const;

 private:
  template <typename Result = int, typename... Arguments>
  Result by_number(long number, Arguments... arguments) const;
};

inline constexpr Calls kLibc{.raw = false};
inline constexpr Calls kRaw{.raw = true};
inline constexpr Calls kSyscall{.raw = true, .through_syscall = true};

/// New private zeros from libc's mmap, which under the shim are far memory.
Memory map_far(std::size_t size, int protection = kReadWrite);

/// The whole pages inside `memory`.
Memory whole_pages(Memory memory);
/// How many of those the kernel has mapped. Asking fetches nothing.
std::size_t resident_pages(Memory memory);

/// Opens a file with no name under /var/tmp, which unlike /tmp is on a disk and so takes O_DIRECT.
int open_scratch_file(int flags = 0);

}  // namespace far::compat
