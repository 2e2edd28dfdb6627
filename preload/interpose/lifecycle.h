#pragma once

#include <pthread.h>
#include <atomic>
#include <cstdint>

#include "preload/heap/tracker.h"
#include "preload/layout_lock.h"
#include "preload/thread_role.h"

/// The shim's life in a process: starting, attaching once the heap is large, and forking.
namespace far::shim {

enum class Stage : std::uint8_t {
  unstarted,
  starting,
  /// Mappings are remembered, but none is registered with fard yet.
  dormant,
  attaching,
  attached,
  /// Far memory is not to be had, and the program runs without it.
  local,
};

inline constinit std::atomic<Stage> stage = Stage::unstarted;

/// malloc and mmap are not cancellation points, though some calls that attaching makes are.
class NoCancellation {
 public:
  NoCancellation() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(NoCancellation&&) = delete;
  ~NoCancellation() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

void start_up();
void attach();

inline void ensure_started() {
  if (stage.load(std::memory_order_acquire) <= Stage::starting) start_up();
}

/// Whether a call is the program's, and the shim has a part in it.
inline bool is_involved() {
  ensure_started();
  return role == Role::program && (stage != Stage::local || is_paged) &&
         !LayoutLock::is_held_by_caller();
}

/// Starts a thread, so call it where the shim's own allocator holds no lock.
inline void attach_if_due() {
  if (stage.load(std::memory_order_relaxed) == Stage::dormant && tracker::heap_is_large()) attach();
}

/// Learns the config's rules, which are needed before the heap is large enough to attach.
void load_rules();

}  // namespace far::shim
