#include "preload/layout_lock.h"

#include <sys/mman.h>

#include "preload/kernel.h"

namespace far::shim {
namespace {

enum LockState : std::uint32_t { kFree, kHeld, kContended };

/// No thread has this mask, since SIGKILL cannot be blocked.
constexpr std::uint64_t kUnchanged = ~0ULL;

constinit ThisProcess unknown_process{};
constinit ThisProcess* process = &unknown_process;

/// While one event follows another the kernel refuses fard's every copy, so give it a gap.
void yield_to_daemon() {
  constexpr int kMostPauses = 20;
  const Channel* channel = process->channel.load();
  for (int pauses = 0; channel != nullptr && channel->congested != 0 && pauses < kMostPauses;
       ++pauses) {
    kernel::sleep_us(20);
  }
}

}  // namespace

bool map_process_page() {
  void* page =
      kernel::mmap(nullptr, kPageSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED || kernel::madvise(page, kPageSize, MADV_WIPEONFORK) != 0) return false;
  process = static_cast<ThisProcess*>(page);
  process->known = true;
  return true;
}

ThisProcess& this_process() { return *process; }

bool LayoutLock::is_held_by_caller() { return process->lock_holder == __builtin_thread_pointer(); }

std::uint64_t LayoutLock::acquire() {
  const kernel::ErrnoGuard keep_errno;
  const std::uint64_t signal_mask = may_block_signals ? kernel::set_signal_mask(~0ULL) : kUnchanged;
  std::uint32_t expected = kFree;
  if (!process->lock.compare_exchange_strong(expected, kHeld)) {
    while (process->lock.exchange(kContended) != kFree) {
      kernel::wait_while(process->lock, kContended);
    }
  }
  process->lock_holder = __builtin_thread_pointer();
  yield_to_daemon();
  return signal_mask;
}

void LayoutLock::release(std::uint64_t signal_mask) {
  const kernel::ErrnoGuard keep_errno;
  process->lock_holder = nullptr;
  if (process->lock.exchange(kFree) == kContended) kernel::wake(process->lock);
  restore_signals(signal_mask);
}

void LayoutLock::restore_signals(std::uint64_t signal_mask) {
  if (signal_mask != kUnchanged) kernel::set_signal_mask(signal_mask);
}

}  // namespace far::shim
