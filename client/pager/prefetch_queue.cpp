#include "client/pager/prefetch_queue.h"

#include "client/pager/hint_runner.h"

namespace far {
namespace {

constexpr std::size_t kMostWishes = 1024;
constexpr Pages kFarthestAhead = kChunkPages * 6;

bool is_remote(const PageEntry& entry) { return entry.absent() && entry.slot != Slot::none; }

PageRange pages_of_lines(std::int64_t first, std::int64_t count, Pages line) {
  const auto page_at = [&](std::int64_t number) {
    return PageNumber{static_cast<std::uint64_t>(std::max<std::int64_t>(number, 0)) * line.count};
  };
  return PageRange{page_at(first), page_at(first + count)}.within(kUserSpace);
}

/// Calls `visit(PageRange)` on the window's pages, nearest first, never across a chunk's end.
template <typename Visit>
void for_each_part(const Window& window, Pages line, Visit visit) {
  if (std::abs(window.stride) != 1) {
    for (std::int64_t step = 0; step < window.count; ++step) {
      visit(pages_of_lines(window.first + step * window.stride, 1, line));
    }
    return;
  }
  const bool forwards = window.stride > 0;
  PageRange rest =
      pages_of_lines(forwards ? window.first : window.first - window.count + 1, window.count, line);
  while (!rest.empty()) {
    const PageNumber nearest = forwards ? rest.first : rest.end - Pages{1};
    const PageRange part =
        rest.within(PageRange::of(nearest.rounded_down(kChunkPages), kChunkPages));
    visit(part);
    rest = forwards ? PageRange{part.end, rest.end} : PageRange{rest.first, part.first};
  }
}

bool has_room(const Context& context, const Process& process, const Share& share, Pages size) {
  // Its pages count only on their way, and the job's other processes need room meanwhile.
  if (process.homing) return share.incoming <= share.limit / 4;
  if (process.job.is_at_ceiling(size)) return false;
  // With the nodes full no room will come, and the stream's pages would stay local anyway.
  return context.nodes_full(process.job) || (!share.faults_wait && share.room() >= size);
}

}  // namespace

void PrefetchQueue::on_access(Process& process, const Fault& fault, std::uint8_t section,
                              Access::Kind kind) {
  const Section& home = process.job.sections[section];
  const auto line = static_cast<std::int64_t>(fault.page.index / home.config.line.count);
  const Pages room = std::min(home.share->unpinned() / 4, kFarthestAhead);
  const Region* region = process.regions.find(fault.page);
  if (region != nullptr && region->traits.pattern != Pattern::unknown) {
    if (region->traits.pattern == Pattern::sequential) follow(process, *region, line, room);
    return;
  }
  std::unique_ptr<Prefetcher>& prefetcher = process.prefetchers[section];
  if (!prefetcher) prefetcher = make_prefetcher(home.config.prefetch, home.config.line);
  const PrefetchPlan plan =
      prefetcher->on_access({.line = line, .thread = fault.thread, .kind = kind}, room);
  for (const Window& window : plan.windows) wish_window(process, window, section);
  report_passed(process, plan.passed, section);
}

void PrefetchQueue::follow(Process& process, const Region& region, std::int64_t line, Pages room) {
  const std::uint8_t section = region.traits.section;
  const Pages line_size = process.job.sections[section].config.line;
  const PrefetchPlan plan = plan_sequential(line, line_size, room);
  for (const Window& window : plan.windows) wish_window(process, window, section);
  const PageRange passed = pages_of_lines(plan.passed.first, plan.passed.count, line_size);
  send_away_first(context_, process, passed.within(region.range));
}

void PrefetchQueue::wish_window(Process& process, const Window& window, std::uint8_t section) {
  const Pages line = process.job.sections[section].config.line;
  const PageRange marker = window.marker ? pages_of_lines(*window.marker, 1, line) : PageRange{};
  for_each_part(window, line, [&](PageRange part) { wish_range(process, part, section, marker); });
}

void PrefetchQueue::wish_range(Process& process, PageRange range, std::uint8_t section,
                               PageRange marker) {
  if (range.empty() || process.pages.find(range.first) == nullptr) return;
  const Region* region = process.regions.find(range.first);
  if (region == nullptr) region = process.regions.find(range.end - Pages{1});
  if (region == nullptr || region->traits.section != section) return;
  if (region->traits.pattern == Pattern::random) return;
  range = range.within(region->range);

  const auto wish = [&](PageRange part, bool is_marker) {
    if (part.empty() || process.wishes.size() >= kMostWishes) return;
    if (std::ranges::none_of(process.pages.entries(part), is_remote)) return;
    process.wishes.push_back({.range = part, .section = section, .marker = is_marker});
  };
  // A whole chunk stays whole, so that it can become a huge page.
  if (!range.overlaps(marker) || range.size() == kChunkPages) {
    wish(range, range.overlaps(marker));
    return;
  }
  wish(range.within(marker), true);
  wish({range.first, marker.first}, false);
  wish({marker.end, range.end}, false);
}

void PrefetchQueue::report_passed(Process& process, const Window& window, std::uint8_t section) {
  Section& home = process.job.sections[section];
  for_each_part(window, home.config.line, [&](PageRange part) {
    for (PageNumber page = part.first; page < part.end;) {
      const PageEntry* entry = process.pages.find(page);
      if (entry == nullptr) return;
      if (!entry->local()) {
        ++page;
        continue;
      }
      Line& line = context_.residency[entry->line()];
      if (line.ahead) home.counters.prefetch_used += Pages{line.pages};
      line.ahead = false;
      if (line.section == section) home.cache->on_passed(entry->line());
      page = line.range().end;
    }
  });
}

void PrefetchQueue::start_wishes(Process& process) {
  while (!process.wishes.empty() && start_wish(process, process.wishes.front())) {
    if (process.wishes.front().range.empty()) process.wishes.pop_front();
  }
  for (const Wish& wish : process.wishes) {
    process.job.sections[wish.section].share->wanted += wish.range.size();
  }
}

bool PrefetchQueue::start_wish(Process& process, Wish& wish) {
  const Share& share = *process.job.sections[wish.section].share;
  const bool futile = (share.exhausted || process.late_since) && !process.homing;
  if (process.pages.find(wish.range.first) == nullptr || (futile && share.room() < kChunkPages)) {
    wish.range = {};
    return true;
  }
  const std::span<PageEntry> entries = process.pages.entries(wish.range);
  const auto first = std::ranges::find_if(entries, &PageEntry::absent);
  const auto end = std::find_if_not(first, entries.end(), std::mem_fn(&PageEntry::absent));
  const auto page_at = [&](auto at) {
    return wish.range.first + Pages{static_cast<std::uint64_t>(at - entries.begin())};
  };
  const PageRange run{page_at(first), page_at(end)};
  if (std::any_of(first, end, is_remote) && (run.size() <= share.limit / 2 || process.homing)) {
    if (!has_room(context_, process, share, run.size())) return false;
    const auto id = installer_.start(process, run, wish.section, Urgency::prefetch);
    if (!id) return false;
    context_.transfers[*id].marker = std::exchange(wish.marker, false);
  }
  wish.range.first = run.end;
  return true;
}

}  // namespace far
