#include "client/pager/lines/away_pages.h"

namespace far {
namespace {

/// Of address space, in the process and in fard. The second leaves fard some even if all users
/// have as many processes as they may.
constexpr Bytes kMostRoom = gib(64);
constexpr Bytes kMostRoomForUser = gib(8);
constexpr std::size_t kFirstCacheOffset = shim::in_whole_chunks(sizeof(shim::LineArea));

std::size_t count_caches(const Job& job) {
  const auto has_cache = [](const Section& any) { return any.config.short_lines.has_value(); };
  return std::ranges::count_if(job.sections, has_cache);
}

}  // namespace

Bytes AwayPages::area_size_for(const Job& job) {
  const std::size_t caches = count_caches(job);
  if (caches == 0) return {};
  // The budget may be raised later.
  const Bytes each =
      std::min(to_bytes(job.budget()) * 2 + mib(64),
               (job.quota.account.is_limited() ? kMostRoomForUser : kMostRoom) / caches);
  return Bytes{kFirstCacheOffset + caches * shim::in_whole_chunks(each.count)};
}

AwayPages* AwayPages::open(Process& process) {
  auto& away = process.state<std::unique_ptr<AwayPages>>();
  if (!away && process.space && !process.space->line_area().empty())
    away = std::make_unique<AwayPages>(process);
  return away.get();
}

AwayPages::AwayPages(Process& process)
    : process_(process),
      area_(*reinterpret_cast<shim::LineArea*>(process.space->line_area().data())) {
  const std::size_t room =
      (process.space->line_area().size() - kFirstCacheOffset) / count_caches(process.job);
  std::size_t offset = kFirstCacheOffset;
  process.channel()->own_line_cache_bytes = 0;
  for (const Section& section : process.job.sections) {
    auto& cache = caches_.emplace_back();
    if (!section.config.short_lines) continue;
    cache = std::make_unique<ShortLineCache>(*process.space, caches_.size() - 1, section.config,
                                             offset, room);
    offset += room;
  }
}

void AwayPages::add(PageRange missing) {
  missing.end = std::min(missing.end, PageNumber::containing(shim::LineSets::kAddressLimit));
  for (const Region& region : process_.regions.within(missing)) {
    const std::uint8_t section = region.traits.section;
    if (cache(section) == nullptr) continue;
    process_.pages.for_each_slot(region.range, [&](PageNumber page, PageEntry& entry) {
      if (!entry.absent() || (!process_.survey.empty() && process_.survey.contains(page))) return;
      entry.set_away();
      area_.section_of(page).store(section + 1, std::memory_order_release);
    });
  }
}

void AwayPages::remove(PageRange range) {
  process_.pages.for_each(range, [&](PageRange part, std::span<PageEntry> entries) {
    for (PageEntry& entry : entries) {
      const PageNumber page = part.first;
      ++part.first;
      if (area_.section_of(page) != 0) area_.section_of(page).store(0, std::memory_order_relaxed);
      if (!entry.away()) continue;
      for (const auto& cache : caches_) {
        if (cache && entry.has_lines()) cache->drop(page);
      }
      entry.set_absent(entry.ghost());
    }
  });
}

void AwayPages::on_coming(PageRange range, std::size_t section) {
  remove(range);
  for (PageNumber page = range.first; cache(section) != nullptr && page < range.end; ++page) {
    area_.section_of(page).store(shim::LineArea::kLocal, std::memory_order_relaxed);
  }
}

}  // namespace far
