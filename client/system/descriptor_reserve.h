#pragma once

#include <sys/resource.h>

#include "base/fd.h"

namespace far {

/// A program's fork waits while the daemon has no descriptor to spare, so some are kept back.
inline bool is_beyond_descriptor_reserve(const Fd& newest) {
  // The next daemon needs half as many again while it takes the processes over.
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(newest.get()) > limit.rlim_cur / 3 * 2;
}

}  // namespace far
