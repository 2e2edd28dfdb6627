#pragma once

#include <array>
#include <cstdint>

#include "proto/shim_channel.h"

/// What the evictor learns about its process from /proc.
namespace far::shim {

void measure_footprint(Footprint& footprint);
/// Whether every thread of the program has ended, by a raw exit call, and only the caller is left.
bool is_last_thread();
bool has_huge_pages();

/// Finds out when every thread has left the system call that it was in. A thread between a
/// discard's event and its work is runnable or waits for a lock; one that is seen asleep, or that
/// has since run in user mode, is past it.
class ThreadWatch {
 public:
  void start();
  bool all_moved_on();

 private:
  struct Suspect {
    std::uint32_t thread;
    std::uint64_t user_ticks;
  };

  std::array<Suspect, 1024> suspects_{};
  std::size_t count_ = 0;
  /// Where /proc cannot tell, a long wait stands in.
  std::int64_t not_before_ms_ = 0;
};

}  // namespace far::shim
