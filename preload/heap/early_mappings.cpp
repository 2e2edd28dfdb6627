#include "preload/heap/early_mappings.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <span>

#include "base/smaps.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/proc_file.h"
#include "preload/settings.h"

namespace far::shim::early_mappings {
namespace {

struct Remembered {
  Remembered at(PageRange other) const { return {other, section, owner, tagged}; }

  PageRange range;
  std::uint32_t section;
  Owner owner;
  /// It has MADV_HUGEPAGE, as every far region will. That follows it through any call, and keeps it
  /// from merging with mappings that must stay local.
  bool tagged;
};

/// Other threads go on mapping while one attaches, so there is room well past the trigger.
constexpr std::size_t kManyMappings = 1024;
/// Another thread may move or grow a mapping between a look and its registration.
constexpr int kMostLooks = 4;

constinit std::array<Remembered, 8 * kManyMappings> storage{};
constinit std::size_t count = 0;
constinit Bytes total_size;
constinit std::atomic<bool> large = false;

std::span<Remembered> all() { return std::span(storage).first(count); }

void remember(const Remembered& mapping) {
  if (mapping.range.empty() || count == storage.size()) return;
  storage[count++] = mapping;
  total_size += Bytes{mapping.range.length()};
  if (total_size >= settings().min_heap || count >= kManyMappings) large = true;
}

/// The start of `range` that belongs to one section and one owner. What no mapping explains is the
/// program's.
Remembered first_part_of(PageRange range) {
  Remembered part{range};
  for (const Remembered& mapping : all()) {
    if (!mapping.range.contains(range.first)) continue;
    part.section = mapping.section;
    part.owner = mapping.owner;
    // Only the program's own mappings can have grown unseen.
    if (mapping.owner == Owner::allocator) part.range = range.within(mapping.range);
  }
  for (const Remembered& mapping : all()) {
    const bool is_alike = mapping.section == part.section && mapping.owner == part.owner;
    if (is_alike || mapping.range.first <= range.first) continue;
    part.range.end = std::min(part.range.end, mapping.range.first);
  }
  return part;
}

/// Returns whether it was tagged. Such an area goes whole, since an mremap cannot span a split.
bool hand_over_area(const SmapsArea& area, Track track) {
  if (!area.private_anonymous || area.has("gd") || area.has("um") || area.has("uw")) return false;
  const auto give = [&](PageRange range, const Remembered& mapping) {
    // Another thread may touch an accessible area before it is registered.
    track(range, mapping.section, mapping.owner, area.has_pages || area.has("wr"));
    if (area.has("nh")) kernel::madvise(range, MADV_NOHUGEPAGE);
    if (area.has("sr")) hints::on_advice(range, MADV_SEQUENTIAL);
    if (area.has("rr")) hints::on_advice(range, MADV_RANDOM);
  };
  if (!area.has("hg")) {
    for (const Remembered& mapping : all()) {
      const PageRange range = mapping.range.within(area.range);
      if (!range.empty() && !mapping.tagged) give(range, mapping);
    }
    return false;
  }
  for (PageRange rest = area.range; !rest.empty();) {
    const Remembered part = first_part_of(rest);
    give(part.range, part);
    rest.first = part.range.end;
  }
  return true;
}

}  // namespace

void add(PageRange range, std::uint32_t section, Owner owner) {
  remove(range);
  remember({range, section, owner,
            owner == Owner::program && kernel::madvise(range, MADV_HUGEPAGE) == 0});
}

void remove(PageRange range) {
  for (std::size_t index = count; index-- > 0;) {
    const Remembered old = storage[index];
    if (!old.range.overlaps(range)) continue;
    storage[index] = storage[--count];
    total_size -= Bytes{old.range.length()};
    remember(old.at({old.range.first, range.first}));
    remember(old.at({range.end, old.range.end}));
  }
}

void move(PageRange before, PageRange after, bool source_kept) {
  const std::span<Remembered> known = all();
  const auto source = std::ranges::find_if(
      known, [&](const Remembered& mapping) { return mapping.range.overlaps(before); });
  const Remembered moved = source == known.end() ? Remembered{} : source->at(after);
  if (!source_kept) remove(before);
  remove(after);
  remember(moved);
}

void count_as_large() { large = true; }

bool is_large() { return large.load(std::memory_order_relaxed); }

void hand_over(Track track) {
  bool found_tagged = count > 0;
  for (int look = 0; look < kMostLooks && std::exchange(found_tagged, false); ++look) {
    ProcFile smaps("/proc/thread-self/smaps");
    SmapsArea area;
    while (const std::optional<std::string_view> line = smaps.next_line()) {
      if (area.read(*line) && hand_over_area(area, track)) found_tagged = true;
    }
    if (std::ranges::none_of(all(), &Remembered::tagged)) break;
  }
  count = 0;
  total_size = {};
}

}  // namespace far::shim::early_mappings
