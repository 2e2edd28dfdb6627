#include "tests/programs/compat/calls.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>

#include "tests/programs/compat/expect.h"

namespace far::compat {
namespace {

long enter_kernel(long number, const std::array<long, 6>& words) {
  long result = 0;
  register long fourth asm("r10") = words[3];
  register long fifth asm("r8") = words[4];
  register long sixth asm("r9") = words[5];
  asm volatile("syscall"
               : "=a"(result)
               : "a"(number), "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(fourth), "r"(fifth),
                 "r"(sixth)
               : "rcx", "r11", "memory");
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

Memory mapped(void* start, std::size_t size) {
  return start == MAP_FAILED ? Memory{} : Memory{static_cast<std::byte*>(start), size};
}

}  // namespace

template <typename Result, typename... Arguments>
Result Calls::by_number(long number, Arguments... arguments) const {
  const std::array<long, 6> words{(long)arguments...};
  return (Result)(through_syscall
                      ? syscall(number, words[0], words[1], words[2], words[3], words[4], words[5])
                      : enter_kernel(number, words));
}

Memory Calls::map(void* address, std::size_t size, int protection, int flags, int file) const {
  return mapped(raw ? by_number<void*>(SYS_mmap, address, size, protection, flags, file, 0)
                    : mmap(address, size, protection, flags, file, 0),
                size);
}

Memory Calls::remap(Memory old, std::size_t size, int flags, void* target) const {
  return mapped(raw ? by_number<void*>(SYS_mremap, old.data(), old.size(), size, flags, target)
                    : mremap(old.data(), old.size(), size, flags, target),
                size);
}

int Calls::unmap(Memory memory) const {
  return raw ? by_number(SYS_munmap, memory.data(), memory.size())
             : munmap(memory.data(), memory.size());
}

int Calls::advise(Memory memory, int advice) const {
  return raw ? by_number(SYS_madvise, memory.data(), memory.size(), advice)
             : madvise(memory.data(), memory.size(), advice);
}

int Calls::protect(Memory memory, int protection) const {
  return raw ? by_number(SYS_mprotect, memory.data(), memory.size(), protection)
             : mprotect(memory.data(), memory.size(), protection);
}

int Calls::lock(Memory memory, unsigned flags) const {
  if (raw) return by_number(SYS_mlock2, memory.data(), memory.size(), flags);
  return flags == 0 ? mlock(memory.data(), memory.size())
                    : mlock2(memory.data(), memory.size(), flags);
}

int Calls::unlock(Memory memory) const {
  return raw ? by_number(SYS_munlock, memory.data(), memory.size())
             : munlock(memory.data(), memory.size());
}

int Calls::lock_all(int flags) const {
  return raw ? by_number(SYS_mlockall, flags) : mlockall(flags);
}

int Calls::unlock_all() const { return raw ? by_number(SYS_munlockall) : munlockall(); }

pid_t Calls::fork() const { return raw ? by_number(SYS_clone, SIGCHLD) : ::fork(); }

Memory map_far(std::size_t size, int protection) {
  const Memory memory = kLibc.map(nullptr, size, protection, kAnonymous);
  EXPECT(!memory.empty());
  return memory;
}

Memory whole_pages(Memory memory) {
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory.data()) % kPage;
  if (memory.size() < skipped) return {};
  return memory.subspan(skipped, (memory.size() - skipped) / kPage * kPage);
}

std::size_t resident_pages(Memory memory) {
  std::size_t resident = 0;
  std::array<unsigned char, 1024> states{};
  for (Memory rest = whole_pages(memory); !rest.empty();) {
    const std::size_t pages = std::min(states.size(), rest.size() / kPage);
    EXPECT(mincore(rest.data(), pages * kPage, states.data()) == 0);
    for (std::size_t page = 0; page < pages; ++page) resident += states[page] & 1U;
    rest = rest.subspan(pages * kPage);
  }
  return resident;
}

int open_scratch_file(int flags) {
  const int file = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC | flags, 0600);
  EXPECT(file >= 0);
  return file;
}

}  // namespace far::compat
