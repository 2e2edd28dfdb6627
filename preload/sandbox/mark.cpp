#include "preload/sandbox/mark.h"

#include <sys/resource.h>

#include <optional>

#include "preload/kernel.h"

namespace far::shim::sandbox {
namespace {

constexpr rlim_t kUnmarked = 0x0fa7'0fa7'0fa7'0000;

constinit std::optional<Mark> inherited;
constinit rlimit earlier{};

Mark mark_in(rlim_t limit) {
  const rlim_t level = limit - kUnmarked;
  return level <= static_cast<rlim_t>(Mark::confined) ? static_cast<Mark>(level) : Mark::none;
}

}  // namespace

Mark inherited_mark() {
  if (!inherited) {
    const kernel::ErrnoGuard keep_errno;
    rlimit limit{};
    ::getrlimit(RLIMIT_LOCKS, &limit);
    inherited = mark_in(limit.rlim_cur);
  }
  return *inherited;
}

void raise_mark(Mark mark) {
  const kernel::ErrnoGuard keep_errno;
  inherited_mark();
  if (::getrlimit(RLIMIT_LOCKS, &earlier) != 0 || mark_in(earlier.rlim_cur) >= mark) return;
  const rlimit marked{kUnmarked + static_cast<rlim_t>(mark), earlier.rlim_max};
  ::setrlimit(RLIMIT_LOCKS, &marked);
}

void undo_mark() {
  const kernel::ErrnoGuard keep_errno;
  ::setrlimit(RLIMIT_LOCKS, &earlier);
}

}  // namespace far::shim::sandbox
