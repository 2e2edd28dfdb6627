#pragma once

#include <cstdint>
#include <span>

#include "proto/shim_channel.h"

namespace far::shim {

/// What no forked child may inherit. It is in a page that the kernel wipes on any fork, so that
/// even the child of a raw system call sees a free lock and no daemon.
struct ThisProcess {
  std::atomic<std::uint32_t> lock;
  /// The thread pointer of whoever has the lock.
  std::atomic<const void*> lock_holder;
  /// Odd while the evictor is moving pages.
  std::atomic<std::uint32_t> evictions;
  /// Null until the heap is attached.
  std::atomic<Channel*> channel;
  /// Empty unless the job has short lines. It allows no access until it is first used, or a
  /// program's mlockall would fill it.
  std::span<std::byte> line_area;
  std::atomic<bool> has_opened_line_area;
  /// Whether the shim's fork handlers, or its start-up, have run in this process.
  bool known;
};

/// Whether this process or an ancestor has attached, so that fard has tables for it.
inline constinit std::atomic<bool> is_paged = false;

/// Returns false if the page cannot be mapped.
bool map_process_page();
ThisProcess& this_process();

/// Puts the program's changes to its address space, and its forks, in one order, which is then the
/// order of their events. Signals are blocked meanwhile, since handlers do call mmap.
class LayoutLock {
 public:
  LayoutLock() : signal_mask_(acquire()) {}
  LayoutLock(LayoutLock&&) = delete;
  ~LayoutLock() { release(signal_mask_); }

  /// A patched function of libc's can bring a call back to the shim under the lock.
  static bool is_held_by_caller();

  /// For the fork handlers, which cannot hold an object. Returns the signal mask to restore.
  static std::uint64_t acquire();
  static void release(std::uint64_t signal_mask);
  /// For a fork's child, whose lock is free already.
  static void restore_signals(std::uint64_t signal_mask);

  /// False once a seccomp filter would kill the process for that.
  static inline constinit std::atomic<bool> may_block_signals = true;

 private:
  std::uint64_t signal_mask_;
};

}  // namespace far::shim
