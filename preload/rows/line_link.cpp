#include "preload/rows/line_link.h"

#include <sched.h>
#include <sys/mman.h>

#include "base/mapping.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"

namespace far::shim::rows {
namespace {

/// A sleep and its wake cost more than fard needs for a small box.
constexpr int kMostYields = 64;

/// On a busy host a yield gives a whole slice to someone else, while a sleeper is woken at once.
constexpr std::int64_t kSlowYieldMs = 2;
constexpr std::int64_t kPauseOfYieldsMs = 100;
constinit std::atomic<std::int64_t> no_yields_until = 0;

void yield_to_fard(const RowBox& box) {
  const std::int64_t start = kernel::now_ms();
  if (start < no_yields_until.load(std::memory_order_relaxed)) return;
  for (int yields = 0; yields < kMostYields && box.state == RowBox::posted; ++yields) {
    ::sched_yield();
  }
  if (const std::int64_t end = kernel::now_ms(); end - start >= kSlowYieldMs)
    no_yields_until.store(end + kPauseOfYieldsMs, std::memory_order_relaxed);
}

/// No more is opened than is in use, since a program's mlockall fills all that is.
bool allow_access(std::byte* start, std::size_t length) {
  ::munlock(start, length);
  return kernel::mprotect(start, length, PROT_READ | PROT_WRITE) == 0;
}

/// Lookups are scattered, so whole chunks are worth huge pages.
void fault_in(std::byte* area, std::uint64_t first, std::uint64_t end) {
  for (std::uint64_t edge = in_whole_chunks(first + 1); edge <= end; edge += kChunkSize) {
    // The kernel collapses no chunk that is empty.
    kernel::madvise(area + edge - kPageSize, kPageSize, MADV_POPULATE_WRITE);
    kernel::madvise(area + edge - kChunkSize, kChunkSize, kCollapse);
  }
  if (first < end) kernel::madvise(area + first, end - first, MADV_POPULATE_WRITE);
}

}  // namespace

std::optional<LineLink> LineLink::open() {
  ThisProcess& process = this_process();
  Channel* channel = process.channel.load(std::memory_order_acquire);
  if (channel == nullptr || process.line_area.empty()) return {};
  if (!process.has_opened_line_area.load(std::memory_order_acquire)) {
    if (!allow_access(process.line_area.data(), sizeof(LineArea))) return {};
    process.has_opened_line_area = true;
  }
  return LineLink(*channel, *reinterpret_cast<LineArea*>(process.line_area.data()));
}

// The kernel may give out an address again before the event of its unmap has been read, and that
// call holds the lock until then.
bool LineLink::are_caches_current() const {
  return this_process().lock == 0 && channel_->lines_are_current != 0;
}

// fard answers no box, even an empty one, while the kernel says that an event is under way.
bool LineLink::catch_up() const {
  RowBox* box = claim(RowBox::Kind::gather);
  if (box == nullptr) return false;
  post(*box);
  await(*box);
  release(*box);
  return true;
}

const LineCacheHead& LineLink::visit_cache(std::size_t section) const {
  LineCacheHead& head = area_->caches[section];
  const std::uint64_t asked = head.growth_asked;
  if (asked == head.growth_done) return head;
  const auto before = head.geometry.extents_of(head.sets);
  const auto after = head.geometry.extents_of(static_cast<std::uint32_t>(asked));
  auto* const start = reinterpret_cast<std::byte*>(area_);
  for (std::size_t part = 0; part < after.size(); ++part) {
    if (!allow_access(start + after[part].offset, after[part].length)) return head;
    fault_in(start, after[part].offset + before[part].length,
             after[part].offset + after[part].length);
  }
  head.growth_done = asked;
  return head;
}

RowBox* LineLink::claim(RowBox::Kind kind) const {
  const std::span all(area_->boxes);
  for (RowBox& box : kind == RowBox::Kind::prefetch
                         ? std::span<RowBox>(all.first<LineArea::kPrefetchBoxes>())
                         : all.subspan(LineArea::kPrefetchBoxes)) {
    std::uint32_t state = box.state.load(std::memory_order_relaxed);
    if (state != RowBox::idle || !box.state.compare_exchange_strong(state, RowBox::filling))
      continue;
    box.kind = kind;
    box.count = 0;
    return &box;
  }
  return nullptr;
}

// Not for ever: a thread that left a call by longjmp never frees its box.
RowBox* LineLink::claim_patiently(RowBox::Kind kind) const {
  constexpr int kMostPauses = 500;
  RowBox* box = claim(kind);
  for (int pauses = 0; box == nullptr && pauses < kMostPauses; ++pauses) {
    kernel::sleep_us(100);
    box = claim(kind);
  }
  return box;
}

void LineLink::post(RowBox& box) const {
  if (area_->post(box)) hints::wake_evictor(*channel_);
}

void LineLink::await_prefetch(std::uint64_t batch) const {
  for (RowBox& box : std::span(area_->boxes).first<LineArea::kPrefetchBoxes>()) {
    if (box.batch.load(std::memory_order_relaxed) == batch) await(box);
  }
}

void LineLink::await(RowBox& box) {
  if (box.state == RowBox::posted) yield_to_fard(box);
  std::uint32_t state = RowBox::posted;
  box.state.compare_exchange_strong(state, RowBox::awaited);
  // A fard that dies between its answer and the wake leaves only the time-out.
  while (box.state == RowBox::awaited) kernel::wait_while(box.state, RowBox::awaited, 100);
}

}  // namespace far::shim::rows
