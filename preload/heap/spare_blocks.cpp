#include "preload/heap/spare_blocks.h"

#include <algorithm>
#include <array>
#include <utility>

#include "preload/heap/chunk_map.h"
#include "preload/heap/dead_pages.h"
#include "preload/heap/exit_words.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"

namespace far::shim::spare_blocks {
namespace {

/// A block that is kept in vain costs a write, so sizes must first come back this many times.
constexpr unsigned kProof = 4;

struct Freed {
  /// Null if it was unmapped, and only its length is remembered.
  std::byte* start = nullptr;
  std::size_t length = 0;
};

/// The latest first.
constinit std::array<Freed, 8> freed{};
constinit std::atomic<std::size_t> kept_bytes = 0;
constinit unsigned repeats = 0;
constinit std::atomic<Pages> round_start;

void unmap(Freed block) {
  kernel::munmap(block.start, block.length);
  tracker::on_unmapped(kernel::pages_of(block.start, block.length));
}

void give_up(Freed& block) {
  if (block.start == nullptr) return;
  unmap(block);
  kept_bytes -= block.length;
  block.start = nullptr;
}

/// fard cannot see that a page is used, so a block that is kept grows old, and would be evicted.
void end_round_if_old() {
  if (dead_pages::is_recent(round_start)) return;
  round_start = chunk_map::departures();
  repeats = 0;
  std::ranges::for_each(freed, give_up);
  freed = {};
}

}  // namespace

std::byte* take(std::size_t length) {
  end_round_if_old();
  for (Freed& block : freed) {
    if (block.length != length || block.start == nullptr) continue;
    kept_bytes -= length;
    return std::exchange(block, {}).start;
  }
  Freed* repeated = std::ranges::find(freed, length, &Freed::length);
  if (repeated != freed.end()) {
    repeats = std::min(repeats + 1, kProof);
    *repeated = {};
  } else {
    // The loop has changed, and the new mapping needs their room.
    std::ranges::for_each(freed, give_up);
  }
  return nullptr;
}

void give(std::byte* block, std::size_t length, bool may_keep) {
  end_round_if_old();
  give_up(freed.back());
  std::shift_right(freed.begin(), freed.end(), 1);
  const bool keeps =
      may_keep && repeats == kProof && kept_bytes + length <= dead_pages::most_to_keep();
  freed.front() = {keeps ? block : nullptr, may_keep ? length : 0};
  if (!keeps) return unmap({block, length});
  kept_bytes += length;
  exit_words::forget(kernel::pages_of(block, length));
}

void review() {
  if (kept_bytes == 0 || dead_pages::is_recent(round_start)) return;
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  end_round_if_old();
}

}  // namespace far::shim::spare_blocks
