#include "preload/heap/exit_words.h"

#include <sys/mman.h>

#include <array>

#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/next_function.h"
#include "preload/report.h"

namespace far::shim::exit_words {
namespace {

constexpr Pages kWordPages{64};
constexpr Pages kLeafPages = to_pages(gib(32));
constexpr PageRange kAllPages = PageRange::covering(0, Bytes{1ULL << 47U});
/// glibc's record of a thread is smaller than this.
constexpr std::size_t kThreadRecordSize = kPageSize;

/// A bit for each page.
using Leaf = std::array<std::atomic<std::uint64_t>, kLeafPages.count / kWordPages.count>;
constinit std::array<std::atomic<Leaf*>, kAllPages.size().count / kLeafPages.count> leaves{};
constinit std::atomic<bool> keeps_some = false;
constinit std::atomic<bool> keeps_all = false;
constinit std::atomic<PageNumber> held_first;
constinit std::atomic<PageNumber> held_end;

std::atomic<Leaf*>& leaf_of(PageNumber page) { return leaves[page.index / kLeafPages.count]; }
std::uint64_t bit_of(PageNumber page) { return 1ULL << page.index % kWordPages.count; }

std::atomic<std::uint64_t>* word_of(PageNumber page) {
  Leaf* leaf = kAllPages.contains(page) ? leaf_of(page).load() : nullptr;
  return leaf == nullptr ? nullptr : &(*leaf)[page.index % kLeafPages.count / kWordPages.count];
}

bool is_kept(PageNumber page) {
  const std::atomic<std::uint64_t>* word = word_of(page);
  return word != nullptr && (*word & bit_of(page)) != 0;
}

void keep_everything(std::string_view cause) {
  if (keeps_all.exchange(true)) return;
  report({program_invocation_short_name, " ", cause, ", so its pages no longer leave"});
}

void mark(PageNumber page) {
  if (!kAllPages.contains(page)) return;
  std::atomic<Leaf*>& leaf = leaf_of(page);
  if (Leaf* none = leaf.load(); none == nullptr) {
    auto* made = reinterpret_cast<Leaf*>(kernel::map_local(sizeof(Leaf)));
    if (made == nullptr) return keep_everything("has no memory to note a mutex or a stack in");
    if (!leaf.compare_exchange_strong(none, made)) kernel::munmap(made, sizeof(Leaf));
  }
  keeps_some = true;
  *word_of(page) |= bit_of(page);
}

/// Unmarks each kept page of `range`, and then calls `visit(page)`.
template <typename Visit>
void unmark(PageRange range, Visit visit) {
  if (!keeps_some) return;
  for (range = range.within(kAllPages); !range.empty();) {
    std::atomic<std::uint64_t>* word = word_of(range.first);
    const Pages unit = word == nullptr ? kLeafPages : kWordPages;
    const PageRange part = range.within(PageRange::of(range.first.rounded_down(unit), unit));
    for (PageNumber page = part.first; word != nullptr && *word != 0 && page < part.end; ++page) {
      if ((word->fetch_and(~bit_of(page)) & bit_of(page)) != 0) visit(page);
    }
    range.first = part.end;
  }
}

/// An eviction that is under way may have looked before the pages were marked.
void await_eviction() {
  const std::atomic<std::uint32_t>& evictions = this_process().evictions;
  const std::uint32_t seen = evictions;
  while (seen % 2 != 0 && evictions == seen) kernel::sleep_us(50);
}

void bring_back(PageRange range) {
  await_eviction();
  if (is_paged) kernel::madvise(range, MADV_POPULATE_READ);
}

std::size_t storage_alignment() {
  static constinit NextFunction<void(std::size_t*, std::size_t*)> ask{"_dl_get_tls_static_info"};
  std::size_t size = 0;
  std::size_t alignment = kPageSize;
  if (ask.find() != nullptr) ask.known()(&size, &alignment);
  return alignment;
}

}  // namespace

void keep(const void* start, std::size_t size) {
  const kernel::ErrnoGuard keep_errno;
  const PageRange range = kernel::pages_touched(start, size);
  if (start == nullptr) return;
  for (PageNumber page = range.first; page < range.end; ++page) {
    if (is_kept(page)) continue;
    const LayoutLock lock;
    mark(page);
  }
  bring_back(range);
}

void keep_thread_record(const pthread_attr_t& attributes) {
  void* stack = nullptr;
  std::size_t size = 0;
  ::pthread_attr_getstack(&attributes, &stack, &size);
  const std::uintptr_t top = reinterpret_cast<std::uintptr_t>(stack) + size;
  if (top == 0) return;
  const std::size_t length = kThreadRecordSize + storage_alignment();
  keep(reinterpret_cast<void*>(top - length), length);
}

void keep_robust_list(const void* head) {
  const kernel::ErrnoGuard keep_errno;
  // Runtimes restore libc's own list after a raw fork.
  const bool is_libcs =
      reinterpret_cast<std::uintptr_t>(head) - ::pthread_self() < kThreadRecordSize;
  if (is_libcs) return;
  keep_everything("has a robust futex list of its own");
  keep(head, 3 * sizeof(void*));
}

void keep_in_place(PageRange range) {
  for (PageNumber page = range.first; page < range.end; ++page) mark(page);
}

void hold_back(PageRange range) {
  held_end = PageNumber{};
  held_first = range.first;
  held_end = range.end;
  if (!range.empty()) await_eviction();
}

void forget(PageRange range) {
  unmark(range, [](PageNumber) {});
}

void move(PageRange before, PageRange after) {
  if (after.first == before.first) return forget({after.end, before.end});
  forget(after);
  unmark(before, [&](PageNumber page) {
    const PageRange moved =
        after.within(PageRange::of(after.first + (page - before.first), Pages{1}));
    if (moved.empty()) return;
    mark(moved.first);
    bring_back(moved);
  });
}

EvictionGuard::EvictionGuard() { ++this_process().evictions; }
EvictionGuard::~EvictionGuard() { ++this_process().evictions; }

PageRange movable_start_of(PageRange range) {
  if (keeps_all) return {range.first, range.first};
  if (const PageRange held{held_first, held_end}; !held.empty() && held.overlaps(range))
    range.end = std::max(range.first, held.first);
  if (!keeps_some) return range;
  PageNumber end = range.first;
  while (end < range.end && !is_kept(end)) ++end;
  return {range.first, end};
}

}  // namespace far::shim::exit_words
