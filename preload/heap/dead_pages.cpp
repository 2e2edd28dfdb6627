#include "preload/heap/dead_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "preload/heap/chunk_map.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/thread_role.h"

namespace far::shim::dead_pages {
namespace {

/// Clearing this many costs as much as the event of a discard.
constexpr Pages kWorthDiscarding{64};

std::size_t budget() {
  const Channel* channel = this_process().channel.load(std::memory_order_relaxed);
  return channel == nullptr ? 0 : channel->section_figures[0].budget_bytes.load();
}

PageRange pages_inside(void* start, std::size_t size) {
  auto* bytes = static_cast<std::byte*>(start);
  const PageNumber first = kernel::page_of(bytes + kPageSize - 1);
  return {first, std::max(first, kernel::page_of(bytes + size))};
}

bool discard(PageRange range) {
  const LayoutLock lock;
  return tracker::discard(range, MADV_DONTNEED) == 0;
}

/// Discards each run of at least `least` absent pages, and then calls `on_zeros` with it. A page
/// that a device has pinned is present, so no memory hook needs to hear of this.
template <typename OnZeros>
void discard_absent(PageRange range, Pages least, OnZeros on_zeros) {
  if (LayoutLock::is_held_by_caller() || !may_call_freely()) return;
  const kernel::ErrnoGuard keep_errno;
  std::array<unsigned char, kChunkPages.count> presence;
  const auto is_present = [](unsigned char flags) { return (flags & 1U) != 0; };
  for (; !range.empty(); range.first = range.first + kChunkPages) {
    const PageRange part = range.within(PageRange::of(range.first, kChunkPages));
    if (::mincore(kernel::pointer_to(part.first), part.length(), presence.data()) != 0) return;
    const auto end = presence.begin() + part.size().count;
    const auto page_at = [&](auto place) {
      return part.first + Pages{static_cast<std::uint64_t>(place - presence.begin())};
    };
    for (auto next = presence.begin(); next != end;) {
      const auto first = std::find_if_not(next, end, is_present);
      next = std::find_if(first, end, is_present);
      const PageRange run{page_at(first), page_at(next)};
      if (run.size() >= least && discard(run)) on_zeros(run);
    }
  }
}

}  // namespace

bool is_recent(Pages then) { return to_bytes(chunk_map::departures() - then).count < budget() / 8; }

std::size_t most_to_keep() { return budget() / 4; }

bool is_far(const void* address) {
  const kernel::ErrnoGuard keep_errno;
  return chunk_map::departures() > Pages{} && !kernel::is_resident(kernel::page_of(address));
}

void drop(void* start, std::size_t size) {
  const PageRange range = pages_inside(start, size);
  if (chunk_map::unmark(range)) discard_absent(range, Pages{1}, [](PageRange) {});
}

void clear(void* start, std::size_t size) {
  auto* next = static_cast<std::byte*>(start);
  std::byte* end = next + size;
  const PageRange range = pages_inside(start, size);
  const Pages least = chunk_map::unmark(range) ? Pages{1} : kWorthDiscarding;
  if (is_paged && range.size() >= least) {
    discard_absent(range, least, [&](PageRange zeros) {
      std::fill(next, kernel::pointer_to(zeros.first), std::byte{});
      next = kernel::pointer_to(zeros.end);
    });
  }
  std::fill(next, end, std::byte{});
}

}  // namespace far::shim::dead_pages
