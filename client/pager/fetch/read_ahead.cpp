#include "client/pager/fetch/read_ahead.h"

#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

/// For each section, made on first use.
struct Prefetchers : std::array<std::unique_ptr<Prefetcher>, shim::kMostSections> {};

PageRange pages_of_chunk(std::int64_t chunk) {
  return PageRange::of(PageNumber{static_cast<std::uint64_t>(chunk) * kChunkPages.count},
                       kChunkPages);
}

class ProcessChunks final : public Chunks {
 public:
  explicit ProcessChunks(Process& process) : pages_(process.pages) {}

  ChunkNote* note(std::int64_t chunk) override { return pages_.note(pages_of_chunk(chunk).first); }
  bool is_far(std::int64_t chunk) override {
    return note(chunk) != nullptr && std::ranges::count_if(pages_.entries(pages_of_chunk(chunk)),
                                                           &PageEntry::remote) >= kFewestFar;
  }

 private:
  PageTable& pages_;
};

Access access_of(const Fault& fault, const Section& home, Access::Kind kind, Chunks& chunks) {
  const Pages line = home.config.line;
  return {static_cast<std::int64_t>(fault.page.index / line.count), fault.thread, kind,
          home.merges_lines() && line == Pages{1} ? &chunks : nullptr};
}

Pages room_of(const Section& home) {
  return prefetch_room(home.share.replaceable(), home.cache().loop_overflow());
}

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
  const bool is_chunk = range.size() == kChunkPages;
  const Region* region = process.regions.find(range.overlaps(marker) ? marker.first : range.first);
  if (region == nullptr) region = process.regions.find(range.end - Pages{1});
  if (region == nullptr || region->traits.section != section) return;
  if (region->traits.pattern == Pattern::random) return;
  range = range.within(region->range);

  const auto queue = [&](PageRange part, bool is_marker) {
    if (part.empty() || std::ranges::none_of(process.pages.entries(part), &PageEntry::remote))
      return;
    WorkQueue::prefetch(process, part, section, is_marker);
  };
  if (!range.overlaps(marker)) return queue(range, false);
  // A whole chunk stays whole, so that it can become a huge page.
  if (is_chunk && std::ranges::all_of(process.pages.entries(range), &PageEntry::absent)) {
    return queue(range, true);
  }
  // Its first far run is then held back, since the marker itself may be local.
  if (is_chunk) marker.end = range.end;
  queue(range.within(marker), true);
  queue({range.first, marker.first}, false);
  queue({marker.end, range.end}, false);
}

}  // namespace

bool wants_whole_chunk(Process& process, const Fault& fault, const Region& region) {
  const std::unique_ptr<Prefetcher>& prefetcher =
      process.state<Prefetchers>()[region.traits.section];
  if (!prefetcher || region.traits.pattern != Pattern::unknown) return false;
  const Section& home = process.job.sections[region.traits.section];
  ProcessChunks chunks(process);
  return prefetcher->recognizes(access_of(fault, home, Access::Kind::miss, chunks), room_of(home));
}

bool read_ahead(Fetcher& fetcher, Residency& residency, Process& process, const Fault& fault,
                std::uint8_t section, Access::Kind kind) {
  const Section& home = process.job.sections[section];
  const Pages line = home.config.line;
  const Region* region = process.regions.find(fault.page);
  const Pattern pattern = region == nullptr ? Pattern::unknown : region->traits.pattern;
  if (pattern == Pattern::random) return false;
  std::unique_ptr<Prefetcher>& prefetcher = process.state<Prefetchers>()[section];
  if (!prefetcher && pattern == Pattern::unknown)
    prefetcher = make_prefetcher(home.config.prefetch, line);

  ProcessChunks chunks(process);
  const Access access = access_of(fault, home, kind, chunks);
  const Pages room = room_of(home);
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
    WorkQueue::add(process, WorkQueue::Action::mark_cold, passed.within(region->range));
    return true;
  }
  for_each_part(plan.passed, line, [&](PageRange part) {
    fetcher.on_passed(process, part);
    residency.on_passed(process, part, section);
  });
  for (const std::int64_t chunk : plan.finished) {
    if (chunk == 0 || chunks.note(chunk) == nullptr) continue;
    fetcher.drop_markers(process, pages_of_chunk(chunk));
    fetcher.on_passed(process, pages_of_chunk(chunk));
    residency.on_finished(process, pages_of_chunk(chunk), section);
  }
  return std::ranges::any_of(plan.windows, [](const Window& window) { return window.count > 0; });
}

}  // namespace far
