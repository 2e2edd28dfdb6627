#include "client/pager/fault_server.h"

#include <bit>
#include <cstring>

#include "base/log.h"
#include "client/pager/layout.h"
#include "client/pager/limits.h"

namespace far {
namespace {

/// A process whose evictor is silent for longer goes on beyond its budget rather than hang.
constexpr Duration kLongestThrottle = std::chrono::seconds(5);
constexpr Pages kRoomyFill{16};
/// In one round, so that thousands of waiting faults do not slow every other process.
constexpr std::size_t kMostRefusals = 256;

PageRange block_around(PageNumber page, Pages size) {
  return PageRange::of(page.rounded_down(size), size);
}

/// The longest run of `range` around `page` whose other entries satisfy `wanted`.
template <typename Wanted>
PageRange run_around(Process& process, PageRange range, PageNumber page, Wanted wanted) {
  const std::span<PageEntry> entries = process.pages.entries(range);
  std::size_t first = (page - range.first).count;
  std::size_t end = first + 1;
  while (first > 0 && wanted(entries[first - 1])) --first;
  while (end < entries.size() && wanted(entries[end])) ++end;
  return {range.first + Pages{first}, range.first + Pages{end}};
}

bool is_undecidable(const Process& process, PageNumber page) {
  if (!process.record.has_undecidable_regions) [[likely]] {
    return process.record.undecidable;
  }
  const Region* region = process.regions.find(page);
  return process.record.undecidable || (region != nullptr && region->traits.undecidable);
}

bool refuse(Process& process, PageNumber page) {
  const Status status = process.space->poison(page);
  if (status.code == EAGAIN) {
    process.interrupted = true;
    return false;
  }
  if (!status.ok()) {
    process.space->wake(PageRange::of(page, Pages{1}));
    return true;
  }
  process.job.lost += Pages{1};
  log::error(
      "job \"{}\" ({}): nothing tells what the page at {:#x} holds, so its reader gets SIGBUS: {}",
      process.job.name, process.job.command, page.address(),
      process.record.tables_lost ? "its tables were lost from a full or damaged state directory"
      : process.record.undecidable
          ? "fard could not follow the fork advice or the raw system calls of its process, "
            "or of an ancestor; it needs descriptors to spare, and to see them in /proc"
          : "system calls that bypass libc changed that address in an unknown order");
  return true;
}

}  // namespace

void FaultServer::serve_waiting(Process& process) {
  std::size_t refused = 0;
  std::erase_if(process.waiting, [&](const Fault& fault) {
    if (refused == kMostRefusals) return false;
    const bool served = serve(process, fault);
    if (!served) ++refused;
    return served;
  });
  if (refused < kMostRefusals) return;
  std::rotate(process.waiting.begin(), process.waiting.begin() + kMostRefusals,
              process.waiting.end());
}

bool FaultServer::serve(Process& process, const Fault& fault) {
  if (fault.page == process.record.identity_page) return reveal_token(process);
  PageEntry* entry = process.pages.find(fault.page);
  if (entry != nullptr && entry->incoming()) {
    const Transfer& transfer = context_.transfers[entry->transfer()];
    const bool prefetched = transfer.prefetched;
    const std::uint8_t section = transfer.section;
    join(entry->transfer(), fault);
    if (prefetched) prefetches_.on_access(process, fault, section, Access::Kind::prefetched);
    return true;
  }
  if (entry != nullptr && entry->local()) {
    // The evictor may have it in hand.
    if (process.task_posted) return false;
    // Usually it arrived after the thread faulted. If the thread comes back, a discard took it.
    if (!entry->retried()) {
      entry->set_retried();
      process.space->wake(PageRange::of(fault.page, Pages{1}));
      return true;
    }
    context_.residency.remove(process, *entry);
  }
  if (is_undecidable(process, fault.page)) return refuse(process, fault.page);
  if (entry == nullptr && meets_table_limit(process.job)) {
    // With no record it never leaves.
    return fill_page(process, fault.page, zero_pages());
  }
  return serve_miss(process, fault);
}

bool FaultServer::serve_miss(Process& process, const Fault& fault) {
  const Region* region = process.regions.find(fault.page);
  if (region == nullptr) {
    const Status status = track_growth(process, fault.page);
    if (status.code == EAGAIN) return false;
    if (!status.ok()) {
      process.space->wake(PageRange::of(fault.page, Pages{1}));
      return true;
    }
    region = process.regions.find(fault.page);
  }
  const std::uint8_t section = region->traits.section;
  const Section& home = process.job.sections[section];
  const PageRange single = PageRange::of(fault.page, Pages{1});
  const PageRange bounds = region->range;
  const PageEntry entry = process.pages.entries(single).front();

  const auto wish = std::ranges::find_if(
      process.wishes, [&](const Wish& queued) { return queued.range.contains(fault.page); });
  const bool wished = wish != process.wishes.end();
  PageRange range = wished ? wish->range : block_around(fault.page, home.config.line);
  // Zeros that have left count too: a program often clears an array long before it fills it.
  if (!wished && !entry.used() && home.merges_lines()) {
    const PageRange fill = run_around(process, first_touch_range(process, fault.page, home, bounds),
                                      fault.page, std::not_fn(&PageEntry::used));
    if (fill.size() > range.size()) range = fill;
  }
  range = run_around(process, range.within(bounds), fault.page, std::mem_fn(&PageEntry::absent));

  if (!admit(process, fault, *home.share, range.size())) return false;
  const std::optional<TransferId> id = installer_.start(process, range, section, Urgency::demand);
  if (!id) return false;
  Transfer& transfer = context_.transfers[*id];
  transfer.prefetched = wished;
  transfer.ghost = entry.ghost();
  const bool remote = !transfer.zeros;
  join(*id, fault);
  installer_.dispatch(*id);
  if (remote) {
    prefetches_.on_access(process, fault, section,
                          wished ? Access::Kind::prefetched : Access::Kind::miss);
  }
  return true;
}

PageRange FaultServer::first_touch_range(Process& process, PageNumber page, const Section& section,
                                         PageRange bounds) {
  // Each fault costs as much as zeroing dozens of pages, so a run doubles as the program follows
  // it.
  const Share& share = *section.share;
  Pages size = share.nearly_full() ? Pages{1} : kRoomyFill;
  for (const PageNumber neighbour : {page - Pages{1}, page + Pages{1}}) {
    const PageEntry* entry = process.pages.find(neighbour);
    if (entry == nullptr || !entry->local()) continue;
    size = std::max(size, Pages{context_.residency[entry->line()].span} * 4);
  }
  size = std::min({size, kChunkPages, std::max(share.limit / 16, Pages{1})});
  size = Pages{std::bit_floor(size.count)};
  // Past the mapping's end may be a reservation without access, where pages could never leave.
  const auto block = [&] { return block_around(page, size).within(bounds); };
  while (size > Pages{1} && process.space->check_registered(block()).code == ENOENT)
    size = size / 2;
  return block();
}

bool FaultServer::admit(Process& process, const Fault& fault, Share& share, Pages size) const {
  // The evictor cannot wait for itself.
  const shim::Channel* channel = process.channel();
  if (channel != nullptr &&
      channel->evictor_thread.load(std::memory_order_relaxed) == fault.thread) {
    return true;
  }
  const bool throttled = process.late_since && share.nearly_full() &&
                         context_.now - *process.late_since < kLongestThrottle;
  if (throttled || process.job.is_at_ceiling(size)) return false;
  if (share.room() >= size || share.exhausted || context_.nodes_full(process.job)) return true;
  share.wanted += size;
  share.faults_wait = true;
  return false;
}

void FaultServer::join(TransferId id, const Fault& fault) {
  Transfer& transfer = context_.transfers[id];
  Section& section = transfer.process->job.sections[transfer.section];
  ++section.counters.faults;
  ++section.demand;
  if (transfer.state == Transfer::State::fetching && !transfer.zeros) {
    ++section.counters.remote_faults;
    ++transfer.remote_waiters;
  }
  if (transfer.waiters++ == 0) transfer.first_waited = fault.page;
  transfer.waiting_since += fault.since.time_since_epoch();
  installer_.release(id);
}

bool FaultServer::reveal_token(Process& process) {
  alignas(kPageSize) std::array<std::byte, kPageSize> page{};
  std::memcpy(page.data(), process.record.token.data(), sizeof process.record.token);
  return fill_page(process, process.record.identity_page, page.data());
}

bool FaultServer::fill_page(Process& process, PageNumber page, const std::byte* content) {
  const PageRange range = PageRange::of(page, Pages{1});
  const Status status = process.space->copy(range, content).status;
  if (status.code == EAGAIN) {
    process.interrupted = true;
    return false;
  }
  if (!status.ok()) process.space->wake(range);
  return true;
}

}  // namespace far
