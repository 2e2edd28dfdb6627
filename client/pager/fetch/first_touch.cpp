#include "client/pager/fetch/first_touch.h"

#include <bit>

#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

constexpr Pages kRoomyFill{16};
/// So many faults cost about as much as zeroing a chunk.
constexpr int kManyPlaces = 16;
constexpr std::uint64_t kMostChunksAhead = 3;

/// Whether the program is filling the page's chunk in no order, as it would a hash table.
bool is_scattered_over(Process& process, PageNumber page) {
  const PageRange chunk = block_around(page, kChunkPages);
  int places = 0;
  for_each_run(chunk, process.pages.entries(chunk), std::mem_fn(&PageEntry::local),
               [&](PageRange) { ++places; });
  return places >= kManyPlaces;
}

/// Past a mapping's end may be a reservation without access, where pages could never leave.
bool is_one_mapping(const Process& process, PageRange range) {
  return process.space->check_registered(range).code != ENOENT;
}

}  // namespace

PageRange first_touch_block(Process& process, const Residency& residency, PageNumber page,
                            const Region& region) {
  const Share& share = process.job.sections[region.traits.section].share;
  Pages size = share.nearly_full() ? Pages{1} : kRoomyFill;
  // The runs grow as the program follows them.
  for (const PageNumber neighbour : {page - Pages{1}, page + Pages{1}}) {
    const PageEntry* entry = process.pages.find(neighbour);
    if (entry == nullptr || !entry->local()) continue;
    size = std::max(size, Pages{residency[entry->line()].span} * 4);
  }
  if (size < kChunkPages && is_scattered_over(process, page)) size = kChunkPages;
  size = std::min({size, kChunkPages, std::max(share.limit() / 16, Pages{1})});
  size = Pages{std::bit_floor(size.count)};
  const auto block = [&] { return block_around(page, size).within(region.range); };
  while (size > Pages{1} && !is_one_mapping(process, block())) size = size / 2;
  return block();
}

void fill_ahead(Process& process, PageRange chunk, const Region& region) {
  const Share& share = process.job.sections[region.traits.section].share;
  const std::uint64_t most =
      std::min(share.limit().count / kChunkPages.count / 32, kMostChunksAhead);
  for (std::uint64_t count = 1; count <= most; ++count) {
    const PageNumber behind = chunk.first - kChunkPages * count;
    const PageRange next = PageRange::of(chunk.first + kChunkPages * count, kChunkPages);
    const PageEntry* passed = region.range.contains(behind) ? process.pages.find(behind) : nullptr;
    if (passed == nullptr || !passed->used() || next.end > region.range.end ||
        process.job.quota.meets_table_limit() || !is_one_mapping(process, hull_of(chunk, next)) ||
        std::ranges::any_of(process.pages.entries(next), &PageEntry::used)) {
      return;
    }
    WorkQueue::add(process, WorkQueue::Action::fill, next);
  }
}

}  // namespace far
