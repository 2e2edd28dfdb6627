#include "preload/tracker.h"

#include <sys/mman.h>

#include <array>
#include <span>

#include "preload/evictor.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/proc_file.h"
#include "preload/settings.h"

namespace far::shim::tracker {
namespace {

struct Remembered {
  PageRange range;
  std::uint32_t section;
};

/// Other threads go on mapping while one attaches, so there is room well past the trigger.
constexpr std::size_t kManyMappings = 1024;
constinit std::array<Remembered, 8 * kManyMappings> remembered{};
constinit std::size_t remembered_count = 0;
constinit Bytes remembered_size;
constinit std::atomic<bool> large = false;
/// Set once this process or an ancestor has attached.
constinit std::atomic<PageNumber> doorbell_page;

Channel* channel() { return this_process().channel.load(std::memory_order_relaxed); }

bool is_child_without_evictor() {
  return doorbell_page.load() != PageNumber{} && channel() == nullptr;
}

void request(Request::Kind kind, PageRange range, std::uint32_t section = 0) {
  Channel& shared = *channel();
  shared.request = {kind, section, range};
  const std::uint32_t before = shared.asked.fetch_add(1);
  while (shared.answered.load() == before) {
    kernel::madvise(PageRange::of(doorbell_page.load(), Pages{1}), MADV_DONTNEED_LOCKED);
    if (shared.answered.load() == before) kernel::wait_while(shared.answered, before);
  }
}

void track(PageRange range, std::uint32_t section, bool populated) {
  request(populated ? Request::Kind::track_populated : Request::Kind::track, range, section);
  // A fault then leaves an empty chunk without a page table, so that a huge page can move in.
  // Every mapping gets this, or neighbours that the kernel would have merged stay apart.
  kernel::madvise(range, MADV_HUGEPAGE);
}

void grow_by(Bytes size) {
  remembered_size += size;
  if (remembered_size >= settings().min_heap || remembered_count >= kManyMappings) large = true;
}

void remember(PageRange range, std::uint32_t section) {
  if (range.empty() || remembered_count == remembered.size()) return;
  remembered[remembered_count++] = {range, section};
  grow_by(Bytes{range.length()});
}

void forget(PageRange range) {
  for (std::size_t index = remembered_count; index-- > 0;) {
    const Remembered old = remembered[index];
    if (!old.range.overlaps(range)) continue;
    remembered[index] = remembered[--remembered_count];
    remembered_size -= Bytes{old.range.length()};
    remember({old.range.first, range.first}, old.section);
    remember({range.end, old.range.end}, old.section);
  }
}

/// One entry of /proc/self/smaps.
struct Area {
  PageRange range;
  bool private_anonymous = false;
  bool has_pages = false;
};

void hand_over(const Area& area, std::string_view flags) {
  const auto has_flag = [&](std::string_view flag) { return flags.find(flag) != flags.npos; };
  if (!area.private_anonymous || has_flag(" gd")) return;
  for (const Remembered& mapping : std::span(remembered).first(remembered_count)) {
    const PageRange range = mapping.range.within(area.range);
    if (range.empty()) continue;
    // Another thread may touch an accessible area before it is registered.
    track(range, mapping.section, area.has_pages || has_flag(" wr"));
    if (has_flag(" nh")) kernel::madvise(range, MADV_NOHUGEPAGE);
    if (has_flag(" wf")) request(Request::Kind::wipe_on_fork, range);
    if (has_flag(" dc")) request(Request::Kind::dont_fork, range);
    if (has_flag(" sr")) hints::on_advice(range, MADV_SEQUENTIAL);
    if (has_flag(" rr")) hints::on_advice(range, MADV_RANDOM);
  }
}

/// Raw system calls may have changed what was remembered, so it is checked against the kernel's
/// list. Without /proc, it stays local.
void hand_over_remembered() {
  ProcFile smaps("/proc/thread-self/smaps");
  Area area;
  while (std::optional<std::string_view> line = smaps.next_line()) {
    const std::string_view first = take_word(*line);
    if (first == "VmFlags:") {
      hand_over(area, *line);
    } else if (first == "Rss:") {
      area.has_pages = leading_number(take_word(*line)) > 0;
    } else if (!first.ends_with(':')) {
      const std::string_view end(first.begin() + first.find('-') + 1, first.end());
      area.range = {PageNumber::containing(leading_number(first, 16)),
                    PageNumber::containing(leading_number(end, 16))};
      const bool is_private = take_word(*line).ends_with('p');
      take_word(*line);
      area.private_anonymous = is_private && take_word(*line) == "00:00";
    }
  }
}

}  // namespace

void before_growth() {
  const kernel::ErrnoGuard keep_errno;
  if (is_child_without_evictor()) evictor::await_child_check();
}

void on_mapped(PageRange range, std::uint32_t section) {
  if (range.empty()) return;
  const kernel::ErrnoGuard keep_errno;
  if (channel() == nullptr) {
    forget(range);
    remember(range, section);
    return;
  }
  // MAP_LOCKED and mlockall fill a mapping as they make it.
  track(range, section, kernel::is_resident(range.first));
}

void on_unmapped(PageRange range) {
  if (channel() == nullptr) forget(range);
}

void on_remapped(PageRange before, PageRange after, bool source_kept) {
  const kernel::ErrnoGuard keep_errno;
  if (channel() != nullptr) {
    const PageRange grown{after.first + before.size(), after.end};
    // After a move, even an empty request keeps the caller until any late event has been read.
    if (!grown.empty() || after.first != before.first) request(Request::Kind::extend, grown);
    return;
  }
  const auto known = std::span(remembered).first(remembered_count);
  const auto source = std::ranges::find_if(
      known, [&](const Remembered& mapping) { return mapping.range.overlaps(before); });
  const bool is_heap = source != known.end();
  const std::uint32_t section = is_heap ? source->section : 0;
  if (!source_kept) forget(before);
  forget(after);
  if (is_heap) remember(after, section);
}

void on_fork_advice(PageRange range, Request::Kind kind) {
  const kernel::ErrnoGuard keep_errno;
  if (channel() != nullptr) return request(kind, range);
  // fard may have tables for this child of a raw fork, and will go on leaving the range out of its
  // children's. Pages that are present reach them all the same.
  const bool shares_again = kind == Request::Kind::keep_on_fork || kind == Request::Kind::do_fork;
  if (shares_again && is_child_without_evictor()) kernel::madvise(range, MADV_POPULATE_READ);
}

void on_shared_mapping(Bytes size) {
  if (size >= settings().min_heap) large = true;
}

int discard(PageRange range, int advice) {
  if (Channel* shared = channel()) {
    shared->discard_end = 0;
    shared->discard_first = range.first.index;
    shared->discard_end = range.end.index;
  }
  return kernel::madvise(range, advice);
}

bool heap_is_large() { return large.load(std::memory_order_relaxed); }

void on_attached(Channel& shared, PageNumber doorbell) {
  const kernel::ErrnoGuard keep_errno;
  doorbell_page = doorbell;
  this_process().channel = &shared;
  if (remembered_count > 0) hand_over_remembered();
  remembered_count = 0;
  remembered_size = {};
}

}  // namespace far::shim::tracker
