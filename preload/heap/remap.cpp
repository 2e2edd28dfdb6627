#include "preload/heap/remap.h"

#include <sys/mman.h>

#include "preload/kernel.h"

namespace far::shim {
namespace {

using kernel::pages_of;

constexpr int kMoveTo = MREMAP_MAYMOVE | MREMAP_FIXED;

/// The kernel fills what a locked mapping gains before it reports the move, and takes no page from
/// fard until it has. So the filling is put off.
void* grow_locked(void* address, std::size_t length, std::size_t new_length, int flags,
                  void* target) {
  // With a page missing it is taken to be locked on fault already, which the kernel does not tell.
  const bool filled = kernel::is_resident(pages_of(address, length).end - Pages{1});
  if (::mlock2(address, length, MLOCK_ONFAULT) != 0) return MAP_FAILED;
  void* start = kernel::mremap(address, length, new_length, flags, target);
  const kernel::ErrnoGuard keep_errno;
  if (filled && start == MAP_FAILED) ::mlock(address, length);
  if (filled && start != MAP_FAILED) ::mlock(start, new_length);
  return start;
}

bool is_locked_throughout(PageRange range) {
  const kernel::ErrnoGuard keep_errno;
  return kernel::is_locked(range.first) && kernel::is_locked(range.end - Pages{1});
}

}  // namespace

void* remap(void* address, std::size_t length, std::size_t new_length, int flags, void* target) {
  const PageRange source = pages_of(address, length);
  const PageRange goal = pages_of(target, new_length);
  const bool well_formed =
      kernel::pointer_to(source.first) == address && !source.empty() && !goal.empty();
  if (well_formed && goal.size() > source.size() && (flags & MREMAP_MAYMOVE) != 0 &&
      is_locked_throughout(source)) {
    return grow_locked(address, length, new_length, flags, target);
  }
  // Shrinking first makes the move's event exact.
  if (well_formed && goal.size() < source.size() && flags == kMoveTo &&
      kernel::pointer_to(goal.first) == target && !goal.overlaps(source)) {
    if (kernel::mremap(address, length, new_length, 0, nullptr) == MAP_FAILED) return MAP_FAILED;
    length = new_length;
  }
  return kernel::mremap(address, length, new_length, flags, target);
}

}  // namespace far::shim
