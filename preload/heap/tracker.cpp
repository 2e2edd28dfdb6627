#include "preload/heap/tracker.h"

#include <sys/mman.h>

#include "preload/heap/exit_words.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/protections.h"
#include "preload/settings.h"
#include "proto/shim_regions.h"

namespace far::shim::tracker {
namespace {

/// These are set once this process or an ancestor has attached.
constinit std::atomic<PageNumber> doorbell_page;
constinit std::atomic<PageNumber> identity_page;

Channel* channel() { return this_process().channel.load(std::memory_order_relaxed); }

void request(const Request& wanted) {
  Channel& shared = *channel();
  shared.request = wanted;
  const std::uint32_t before = shared.asked.fetch_add(1);
  while (shared.answered.load() == before && shared.dismissed == 0) {
    kernel::madvise(PageRange::of(doorbell_page.load(), Pages{1}), MADV_DONTNEED_LOCKED);
    if (shared.answered.load() == before) kernel::wait_while(shared.answered, before);
  }
}

void track(PageRange range, std::uint32_t section, Owner owner, bool populated) {
  request(
      {populated ? Request::Kind::track_populated : Request::Kind::track, section, range, owner});
  // A fault then leaves an empty chunk without a page table, so that a huge page can move in.
  // Every mapping gets this, or neighbours that the kernel would have merged stay apart.
  kernel::madvise(range, MADV_HUGEPAGE);
}

/// Keeps the caller until fard has read any late event that it has reason to expect.
void await_late_events() {
  if (channel() != nullptr) return request({.kind = Request::Kind::extend});
  if (!is_paged) return;
  // A fork's child with no evictor raises a fault: none is answered while an event is under way.
  const PageRange identity = PageRange::of(identity_page.load(), Pages{1});
  kernel::madvise(identity, MADV_DONTNEED_LOCKED);
  kernel::madvise(identity, MADV_POPULATE_READ);
}

/// fard has room to note only so many calls with no pause between them.
void count_call() {
  constexpr unsigned kMostInARow = 16;
  static constinit unsigned calls = 0;
  const kernel::ErrnoGuard keep_errno;
  if (++calls % kMostInARow == 0) await_late_events();
}

}  // namespace

void on_mapped(PageRange range, std::uint32_t section, Owner owner) {
  if (range.empty()) return;
  const kernel::ErrnoGuard keep_errno;
  exit_words::forget(range);
  protections::forget(range);
  // MAP_LOCKED and mlockall fill a mapping as they make it.
  if (channel() != nullptr) return track(range, section, owner, kernel::is_resident(range.first));
  early_mappings::add(range, section, owner);
}

void on_unmapped(PageRange range) {
  exit_words::forget(range);
  protections::forget(range);
  if (channel() == nullptr) early_mappings::remove(range);
  count_call();
}

void on_remapped(PageRange before, PageRange after, bool source_kept) {
  const kernel::ErrnoGuard keep_errno;
  exit_words::move(before, after);
  protections::move(before, after);
  if (channel() == nullptr) early_mappings::move(before, after, source_kept);
  const PageRange grown{after.first + before.size(), after.end};
  if (channel() != nullptr && !grown.empty())
    return request({.kind = Request::Kind::extend, .range = grown});
  await_late_events();
}

void on_shared_mapping(Bytes size) {
  if (size >= settings().min_heap) early_mappings::count_as_large();
}

int discard(PageRange range, int advice) {
  count_call();
  if (Channel* shared = channel()) {
    shared->discard_end = 0;
    shared->discard_first = range.first.index;
    shared->discard_end = range.end.index;
  }
  return kernel::madvise(range, advice);
}

void before_fork() {
  const kernel::ErrnoGuard keep_errno;
  await_late_events();
}

bool map_region(PageRange range, std::uint32_t section, std::uint64_t ticket) {
  const kernel::ErrnoGuard keep_errno;
  if (channel() == nullptr) return false;
  exit_words::forget(range);
  protections::forget(range);
  kernel::madvise(range, MADV_HUGEPAGE);
  for (PageRange piece{range.first, range.first}; piece.end < range.end;) {
    piece = range.within(PageRange::of(piece.end, kPagesInMapping));
    channel()->is_mapped = 0;
    request(
        {.kind = Request::Kind::map_region, .section = section, .range = piece, .ticket = ticket});
    if (channel()->is_mapped == 0) return false;
  }
  return true;
}

Token own_token() { return *reinterpret_cast<const Token*>(kernel::pointer_to(identity_page)); }

bool release(PageRange range) {
  const kernel::ErrnoGuard keep_errno;
  if (channel() == nullptr) return false;
  exit_words::hold_back(range);
  bool is_home = true;
  for (PageRange rest = range; is_home && !rest.empty();) {
    request({.kind = Request::Kind::find_stored, .range = rest});
    const PageRange stored = channel()->stored;
    if (stored.empty()) break;
    is_home = kernel::madvise(stored, MADV_POPULATE_READ) == 0;
    rest.first = stored.end;
  }
  if (is_home) {
    // So that the evictor does not find it again.
    kernel::madvise(range, MADV_NOHUGEPAGE);
    request({.kind = Request::Kind::release, .range = range});
  }
  exit_words::hold_back({});
  return is_home;
}

void dismiss_evictor() { request({.kind = Request::Kind::dismiss_evictor}); }

void on_attached(Channel& shared, PageNumber doorbell, PageNumber identity) {
  const kernel::ErrnoGuard keep_errno;
  doorbell_page = doorbell;
  identity_page = identity;
  is_paged = true;
  this_process().channel = &shared;
  early_mappings::hand_over(track);
}

}  // namespace far::shim::tracker
