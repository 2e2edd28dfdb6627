#pragma once

#include "preload/heap/tracker.h"
#include "preload/interpose/stage.h"
#include "preload/layout_lock.h"
#include "preload/thread_role.h"

/// The shim's life in a process: starting, attaching once the heap is large, and forking.
namespace far::shim {

void start_up();
void attach();
/// For a call that would be lost if it had to wait for the heap to grow.
void attach_now();
/// Like attach(), from inside an allocator, whose lock the caller may hold.
void attach_for_heap();
/// Whether the caller is a child of vfork.
bool shares_memory_with_parent();

/// The process has no evictor while one lasts, nor afterwards if it is confined. Keeps errno.
class EvictorPause {
 public:
  EvictorPause();
  EvictorPause(EvictorPause&&) = delete;
  ~EvictorPause();

 private:
  bool had_one_ = false;
};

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
  if (stage.load(std::memory_order_relaxed) == Stage::dormant && tracker::heap_is_large())
    attach_for_heap();
}

/// Learns the config's rules, which are needed before the heap is large enough to attach.
void load_rules();

}  // namespace far::shim
