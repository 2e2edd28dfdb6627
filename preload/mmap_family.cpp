#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <optional>

#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/lifecycle.h"
#include "preload/remap.h"
#include "preload/rules.h"
#include "preload/thread_role.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void* __sbrk(intptr_t increment);

namespace far::shim {
namespace {

using kernel::pages_of;

constexpr int kInstallGuard = 102;  // MADV_GUARD_INSTALL, from Linux 6.13.

/// Whether the call is the program's, and the shim has a part in it.
bool is_involved() {
  ensure_started();
  return role == Role::program && phase != Phase::local;
}

bool is_heap(int flags) {
  return (flags & MAP_TYPE) == MAP_PRIVATE && (flags & MAP_ANONYMOUS) != 0 &&
         (flags & (MAP_GROWSDOWN | MAP_HUGETLB)) == 0;
}

std::optional<Request::Kind> fork_request_for(int advice) {
  switch (advice) {
    case MADV_WIPEONFORK:
      return Request::Kind::wipe_on_fork;
    case MADV_KEEPONFORK:
      return Request::Kind::keep_on_fork;
    case MADV_DONTFORK:
      return Request::Kind::dont_fork;
    case MADV_DOFORK:
      return Request::Kind::do_fork;
    default:
      return {};
  }
}

void* map_heap(void* address, std::size_t length, int protection, int flags, int file,
               off_t offset) {
  load_rules();
  const std::uint32_t section = rules::section_for(length);
  void* start = nullptr;
  {
    const LayoutLock lock;
    // Filling it now would go past the budget, before fard knows of it.
    start = kernel::mmap(address, length, protection, flags & ~MAP_POPULATE, file, offset);
    if (start == MAP_FAILED) return start;
    tracker::on_mapped(pages_of(start, length), section);
  }
  attach_if_due();
  if ((flags & MAP_POPULATE) != 0 && (flags & MAP_NONBLOCK) == 0) {
    const kernel::ErrnoGuard keep_errno;
    kernel::madvise(start, length,
                    (protection & PROT_WRITE) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  }
  return start;
}

void* map(void* address, std::size_t length, int protection, int flags, int file, off_t offset) {
  if (!is_involved()) return kernel::mmap(address, length, protection, flags, file, offset);
  if (is_heap(flags)) return map_heap(address, length, protection, flags, file, offset);

  // Reading a file can be slow, so the lock is taken only where heap may be replaced.
  std::optional<LayoutLock> lock;
  if ((flags & MAP_FIXED) != 0) lock.emplace();
  void* start = kernel::mmap(address, length, protection, flags, file, offset);
  if (start == MAP_FAILED) return start;
  if (lock) tracker::on_unmapped(pages_of(start, length));
  lock.reset();
  if ((flags & MAP_SHARED) != 0) {
    tracker::on_shared_mapping(Bytes{length});
    attach_if_due();
  }
  return start;
}

int advise(void* address, std::size_t length, int advice) {
  const bool discards = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
                        advice == MADV_FREE || advice == kInstallGuard;
  const std::optional<Request::Kind> fork_request = fork_request_for(advice);
  const PageRange range = pages_of(address, length);
  const bool well_formed = kernel::pointer_to(range.first) == address && !range.empty();
  if (!(discards || fork_request) || !well_formed || !is_involved()) {
    const int result = kernel::madvise(address, length, advice);
    // With ENOMEM, the kernel has still advised what is mapped.
    if (well_formed && (result == 0 || errno == ENOMEM)) hints::on_advice(range, advice);
    return result;
  }

  const LayoutLock lock;
  if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED) {
    return tracker::discard(range, advice);
  }
  if (fork_request) tracker::on_fork_advice(range, Request::Kind::before_advice);
  // The kernel's own checks come first: MADV_FREE, for one, is for private anonymous memory only.
  const int result = kernel::madvise(range, advice);
  if (result != 0 && errno != ENOMEM) return result;
  if (fork_request) {
    tracker::on_fork_advice(range, *fork_request);
  } else if (this_process().channel != nullptr) {
    // After MADV_FREE pages linger unaccounted for, and a guard removes them without an event.
    const kernel::ErrnoGuard keep_errno;
    tracker::discard(range, MADV_DONTNEED);
  }
  return result;
}

}  // namespace
}  // namespace far::shim

using namespace far::shim;

FAR_EXPORT void* mmap(void* address, std::size_t length, int protection, int flags, int file,
                      off_t offset) noexcept {
  return map(address, length, protection, flags, file, offset);
}

FAR_EXPORT void* mmap64(void* address, std::size_t length, int protection, int flags, int file,
                        off64_t offset) noexcept {
  return map(address, length, protection, flags, file, offset);
}

FAR_EXPORT int munmap(void* address, std::size_t length) noexcept {
  if (!is_involved()) return far::kernel::munmap(address, length);
  const LayoutLock lock;
  const int result = far::kernel::munmap(address, length);
  if (result == 0) tracker::on_unmapped(pages_of(address, length));
  return result;
}

FAR_EXPORT void* mremap(void* address, std::size_t length, std::size_t new_length, int flags,
                        ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  if (new_length > length) tracker::before_growth();
  if (!is_involved()) return far::kernel::mremap(address, length, new_length, flags, target);
  void* start = nullptr;
  {
    const LayoutLock lock;
    start = remap(address, length, new_length, flags, target);
    if (start == MAP_FAILED) return start;
    tracker::on_remapped(pages_of(address, length), pages_of(start, new_length),
                         (flags & MREMAP_DONTUNMAP) != 0);
  }
  attach_if_due();
  return start;
}

FAR_EXPORT int madvise(void* address, std::size_t length, int advice) noexcept {
  return advise(address, length, advice);
}

// libc's own goes straight to the kernel.
FAR_EXPORT int posix_madvise(void* address, std::size_t length, int advice) noexcept {
  // POSIX means a hint by this, and the kernel a discard.
  if (advice == POSIX_MADV_DONTNEED) return 0;
  const far::kernel::ErrnoGuard keep_errno;
  return advise(address, length, advice) == 0 ? 0 : errno;
}

// tcmalloc takes its memory from the break.
FAR_EXPORT void* sbrk(intptr_t increment) noexcept {
  if (increment == 0 || !is_involved()) return __sbrk(increment);
  void* before = nullptr;
  {
    const LayoutLock lock;
    before = __sbrk(increment);
    if (before == MAP_FAILED) return before;
    const auto page_after = [&](intptr_t offset) {
      return far::kernel::page_of(static_cast<std::byte*>(before) + offset + far::kPageSize - 1);
    };
    if (increment > 0) {
      tracker::on_mapped({page_after(0), page_after(increment)}, 0);
    } else {
      tracker::on_unmapped({page_after(increment), page_after(0)});
    }
  }
  attach_if_due();
  return before;
}
