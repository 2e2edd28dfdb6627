#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "base/clock.h"
#include "base/fd.h"

namespace far {

/// Waits for input on many descriptors, each known by a number of the caller's choice.
class Poller {
 public:
  enum class Trigger : bool { level, edge };

  /// Throws Error.
  Poller();

  Status add(int descriptor, std::uint64_t key, Trigger trigger = Trigger::level);
  /// Closing is not enough where another process has the same open file.
  void remove(int descriptor);
  /// The keys that have input, after waiting for at most `timeout`.
  std::span<const std::uint64_t> wait(Duration timeout);

 private:
  static constexpr std::size_t kBatch = 64;

  Fd fd_;
  std::array<epoll_event, kBatch> events_{};
  std::array<std::uint64_t, kBatch> keys_{};
};

}  // namespace far
