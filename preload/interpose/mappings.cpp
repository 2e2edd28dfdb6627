#include "preload/interpose/mappings.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <optional>

#include "preload/heap/remap.h"
#include "preload/heap/rules.h"
#include "preload/hints.h"
#include "preload/interpose/lifecycle.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/protections.h"

namespace far::shim::mappings {
namespace {

using kernel::pages_of;

bool is_heap(int flags) {
  return (flags & MAP_TYPE) == MAP_PRIVATE && (flags & MAP_ANONYMOUS) != 0 &&
         (flags & (MAP_GROWSDOWN | MAP_HUGETLB)) == 0;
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
    tracker::on_mapped(pages_of(start, length), section, Owner::program);
  }
  attach_if_due();
  if ((flags & MAP_POPULATE) != 0 && (flags & MAP_NONBLOCK) == 0) {
    const kernel::ErrnoGuard keep_errno;
    kernel::madvise(start, length,
                    (protection & PROT_WRITE) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
  }
  return start;
}

/// With ENOMEM, the kernel has still advised what is mapped.
bool took_effect(int result) { return result == 0 || errno == ENOMEM; }

/// The kernel stops at the first mapping that refuses a guard, and does not say where that was.
PageRange guarded_part_of(PageRange refused) {
  PageNumber good = refused.first;
  for (PageNumber bad = refused.end; bad - good > Pages{1};) {
    const PageNumber middle = good + (bad - good) / 2;
    (took_effect(kernel::madvise({good, middle}, kInstallGuard)) ? good : bad) = middle;
  }
  return {refused.first, good};
}

/// After MADV_FREE pages linger unaccounted for, and a guard removes them without an event.
int discard_in_full(PageRange range, int advice) {
  // The kernel's own checks come first: MADV_FREE, for one, is for private anonymous memory only.
  const int result = kernel::madvise(range, advice);
  const kernel::ErrnoGuard keep_errno;
  if (!is_paged) return result;
  if (!took_effect(result)) range = advice == kInstallGuard ? guarded_part_of(range) : PageRange{};
  if (!range.empty()) tracker::discard(range, MADV_DONTNEED);
  return result;
}

PageNumber end_of_break() {
  return PageNumber::containing(static_cast<std::uint64_t>(kernel::call(SYS_brk)) + kPageSize - 1);
}

}  // namespace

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

int unmap(void* address, std::size_t length) {
  if (kernel::pointer_to(kernel::page_of(address)) != address) {
    errno = EINVAL;
    return -1;
  }
  if (!is_involved()) return kernel::munmap(address, length);
  const LayoutLock lock;
  const int result = kernel::munmap(address, length);
  if (result == 0) tracker::on_unmapped(pages_of(address, length));
  return result;
}

void* resize(void* address, std::size_t length, std::size_t new_length, int flags, void* target) {
  if (!is_involved()) return kernel::mremap(address, length, new_length, flags, target);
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

int protect(void* address, std::size_t length, int protection, int key) {
  const auto call = [&] {
    if (key == kNoKey) return kernel::mprotect(address, length, protection);
    return static_cast<int>(kernel::call(SYS_pkey_mprotect, reinterpret_cast<long>(address),
                                         static_cast<long>(length), protection, key));
  };
  if (!protections::are_noted || !is_involved()) return call();
  const LayoutLock lock;
  const int result = call();
  // A key's rights can change at any time, and a call that fails may have changed a part.
  if (result == 0 || errno != EINVAL) {
    protections::note(pages_of(address, length), result == 0 && key <= 0 ? protection : PROT_NONE);
  }
  return result;
}

bool discards(int advice) {
  return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
         advice == kInstallGuard;
}

int advise(void* address, std::size_t length, int advice) {
  // fard reads the kernel's flags while a fork waits, so they must not change meanwhile.
  const bool concerns_forks = advice == MADV_WIPEONFORK || advice == MADV_KEEPONFORK;
  const PageRange range = pages_of(address, length);
  const bool well_formed = kernel::pointer_to(range.first) == address && !range.empty();
  if (!(discards(advice) || concerns_forks) || !well_formed || !is_involved()) {
    const int result = kernel::madvise(address, length, advice);
    if (well_formed && took_effect(result)) hints::on_advice(range, advice);
    return result;
  }

  const LayoutLock lock;
  if (concerns_forks) return kernel::madvise(range, advice);
  if (advice == MADV_FREE || advice == kInstallGuard) return discard_in_full(range, advice);
  return tracker::discard(range, advice);
}

long move_break(long (*call)(long), long argument) {
  if (!is_involved()) return call(argument);
  long result = 0;
  {
    const LayoutLock lock;
    const PageNumber before = end_of_break();
    result = call(argument);
    const PageNumber after = end_of_break();
    if (after > before) tracker::on_mapped({before, after}, 0, Owner::programs_break);
    if (after < before) tracker::on_unmapped({after, before});
  }
  attach_if_due();
  return result;
}

}  // namespace far::shim::mappings
