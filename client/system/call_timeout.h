#pragma once

#include <cstddef>
#include <span>

#include "base/clock.h"
#include "base/fd.h"

namespace far {

/// While it exists, a signal interrupts this thread once in each `limit`, so that a system call
/// which another process can make wait comes back. It does not nest.
class CallTimeout {
 public:
  explicit CallTimeout(Duration limit);
  CallTimeout(CallTimeout&&) = delete;
  ~CallTimeout();
};

/// Whether only O_NONBLOCK keeps a read from waiting. Whoever shares the open file can clear that.
bool lacks_nowait(const Fd& userfault);
/// Reads such a file. Fails with EINTR, having set O_NONBLOCK again, if it waited for `limit`.
Result<std::size_t> read_with_timeout(const Fd& file, std::span<std::byte> buffer, Duration limit);

}  // namespace far
