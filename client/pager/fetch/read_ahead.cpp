#include "client/pager/fetch/read_ahead.h"

#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

/// For each section, made on first use.
struct Prefetchers : std::array<std::unique_ptr<Prefetcher>, shim::kMostSections> {};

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
    const PageRange part = rest.within(block_around(nearest, kChunkPages));
    visit(part);
    rest = forwards ? PageRange{part.end, rest.end} : PageRange{rest.first, part.first};
  }
}

void queue_part(Process& process, PageRange range, std::uint8_t section, PageRange marker) {
  if (range.empty() || process.pages.find(range.first) == nullptr) return;
  const Region* region = process.regions.find(range.first);
  if (region == nullptr) region = process.regions.find(range.end - Pages{1});
  if (region == nullptr || region->traits.section != section) return;
  if (region->traits.pattern == Pattern::random) return;
  range = range.within(region->range);

  const auto queue = [&](PageRange part, bool is_marker) {
    if (part.empty() || std::ranges::none_of(process.pages.entries(part), &PageEntry::remote))
      return;
    WorkQueue::prefetch(process, part, section, is_marker);
  };
  // A whole chunk stays whole, so that it can become a huge page.
  if (!range.overlaps(marker) || range.size() == kChunkPages) {
    return queue(range, range.overlaps(marker));
  }
  queue(range.within(marker), true);
  queue({range.first, marker.first}, false);
  queue({marker.end, range.end}, false);
}

}  // namespace

void read_ahead(Residency& residency, Process& process, const Fault& fault, std::uint8_t section,
                Access::Kind kind) {
  const Section& home = process.job.sections[section];
  const Pages line = home.config.line;
  const Region* region = process.regions.find(fault.page);
  const Pattern pattern = region == nullptr ? Pattern::unknown : region->traits.pattern;
  if (pattern == Pattern::random) return;
  std::unique_ptr<Prefetcher>& prefetcher = process.state<Prefetchers>()[section];
  if (!prefetcher && pattern == Pattern::unknown)
    prefetcher = make_prefetcher(home.config.prefetch, line);

  const Access access{static_cast<std::int64_t>(fault.page.index / line.count), fault.thread, kind};
  const Pages room = prefetch_room(home.share.replaceable());
  const PrefetchPlan plan = pattern == Pattern::sequential
                                ? plan_sequential(access.line, line, room)
                                : prefetcher->on_access(access, room);
  for (const Window& window : plan.windows) {
    const PageRange marker = window.marker ? pages_of_lines(*window.marker, 1, line) : PageRange{};
    for_each_part(window, line,
                  [&](PageRange part) { queue_part(process, part, section, marker); });
  }
  if (pattern == Pattern::sequential) {
    const PageRange passed = pages_of_lines(plan.passed.first, plan.passed.count, line);
    return WorkQueue::add(process, WorkQueue::Action::mark_cold, passed.within(region->range));
  }
  for_each_part(plan.passed, line,
                [&](PageRange part) { residency.on_passed(process, part, section); });
}

}  // namespace far
