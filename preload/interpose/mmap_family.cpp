#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "preload/heap/memory_hooks.h"
#include "preload/interpose/mappings.h"
#include "preload/kernel.h"
#include "preload/next_function.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void* __sbrk(intptr_t increment);

namespace far::shim {
namespace {

constinit NextFunction<int(void*)> libc_brk{"brk"};

void* map_for_libc(void* address, std::size_t length, int protection, int flags, int file,
                   off_t offset) {
  if ((flags & MAP_FIXED) != 0) memory_hooks::tell_libc(address, length);
  return mappings::map(address, length, protection, flags, file, offset);
}

int advise_for_libc(void* address, std::size_t length, int advice) {
  if (mappings::discards(advice) || advice == MADV_REMOVE) memory_hooks::tell_libc(address, length);
  return mappings::advise(address, length, advice);
}

}  // namespace
}  // namespace far::shim

using namespace far::shim;

FAR_EXPORT void* mmap(void* address, std::size_t length, int protection, int flags, int file,
                      off_t offset) noexcept {
  return map_for_libc(address, length, protection, flags, file, offset);
}

FAR_EXPORT void* mmap64(void* address, std::size_t length, int protection, int flags, int file,
                        off64_t offset) noexcept {
  return map_for_libc(address, length, protection, flags, file, offset);
}

FAR_EXPORT int munmap(void* address, std::size_t length) noexcept {
  memory_hooks::tell_libc(address, length);
  return mappings::unmap(address, length);
}

FAR_EXPORT void* mremap(void* address, std::size_t length, std::size_t new_length, int flags,
                        ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  memory_hooks::tell_libc(address, length);
  if ((flags & MREMAP_FIXED) != 0) memory_hooks::tell_libc(target, new_length);
  return mappings::resize(address, length, new_length, flags, target);
}

FAR_EXPORT int mprotect(void* address, std::size_t length, int protection) noexcept {
  return mappings::protect(address, length, protection);
}

FAR_EXPORT int pkey_mprotect(void* address, std::size_t length, int protection, int key) noexcept {
  return mappings::protect(address, length, protection, key);
}

FAR_EXPORT int madvise(void* address, std::size_t length, int advice) noexcept {
  return advise_for_libc(address, length, advice);
}

// libc's own goes straight to the kernel, as does the next.
FAR_EXPORT int posix_madvise(void* address, std::size_t length, int advice) noexcept {
  // POSIX means a hint by this, and the kernel a discard.
  if (advice == POSIX_MADV_DONTNEED) return 0;
  const far::kernel::ErrnoGuard keep_errno;
  return advise_for_libc(address, length, advice) == 0 ? 0 : errno;
}

FAR_EXPORT ssize_t process_madvise(int process, const iovec* ranges, std::size_t count, int advice,
                                   unsigned flags) noexcept {
  return ::syscall(SYS_process_madvise, long{process}, ranges, count, long{advice}, long{flags});
}

// tcmalloc takes its memory from the break. libc keeps its own note of it, so these go through it.
FAR_EXPORT void* sbrk(intptr_t increment) noexcept {
  if (increment == 0) return __sbrk(0);
  const auto call = [](long change) { return reinterpret_cast<long>(__sbrk(change)); };
  return reinterpret_cast<void*>(mappings::move_break(call, increment));
}

FAR_EXPORT int brk(void* end) noexcept {
  libc_brk.find();
  const auto call = [](long to) -> long { return libc_brk.known()(reinterpret_cast<void*>(to)); };
  return static_cast<int>(mappings::move_break(call, reinterpret_cast<long>(end)));
}
