#pragma once

#include <array>
#include <cstdint>

#include "proto/shim_channel.h"

/// What the evictor learns about its process from /proc.
namespace far::shim {

void measure_footprint(Footprint& footprint);
/// Ends the caller, with the first thread's status, if every other has ended by a raw exit call.
void end_if_last_thread();
bool has_huge_pages();

/// The process must end, and flush its streams, with the last of the program's own threads. So the
/// shim's are taken out of libc's count. Call prepare() at start-up, when no lock can be held.
namespace thread_count {
void prepare();
void add(int change);
/// Zero if libc does not tell.
unsigned of_program();
}  // namespace thread_count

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
