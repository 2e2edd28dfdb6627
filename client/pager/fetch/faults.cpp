#include "client/pager/fetch/faults.h"

#include <cstring>

#include "client/pager/fetch/first_touch.h"
#include "client/pager/fetch/read_ahead.h"
#include "client/pager/fetch/work_queue.h"
#include "client/pager/layout/mappings.h"

namespace far {
namespace {

/// A signal makes a waiting thread fault afresh, so the list could otherwise grow without end.
constexpr std::size_t kMostWaiting = 16384;
/// In one round, so that thousands of waiting faults do not slow every other process.
constexpr std::size_t kMostRefusals = 256;
/// A process whose evictor is silent for longer goes on beyond its budget rather than hang.
constexpr Duration kLongestThrottle = std::chrono::seconds(5);

struct WaitingFaults : std::vector<Fault> {};

std::string_view why_undecidable(const ProcessRecord& record) {
  if (record.tables_lost) return "its tables were lost from a full or damaged state directory";
  if (!record.undecidable)
    return "system calls that bypass libc changed that address in an unknown order";
  return "fard could not follow the fork advice or the raw system calls of its process, or of an "
         "ancestor; it needs descriptors to spare, and to see them in /proc";
}

bool reveal_token(Process& process) {
  alignas(kPageSize) std::array<std::byte, kPageSize> page{};
  std::memcpy(page.data(), process.record.token.data(), sizeof process.record.token);
  return Installer::fill(process, process.record.identity_page, page.data());
}

}  // namespace

void Faults::add(Process& process, PageNumber page, std::uint32_t thread) const {
  auto& waiting = process.state<WaitingFaults>();
  if (waiting.size() >= kMostWaiting) {
    for (const Fault& fault : std::exchange(waiting, {})) process.space->wake(only(fault.page));
  }
  waiting.push_back({page, thread, now_});
}

bool Faults::has_work(const Process& process) { return !process.state<WaitingFaults>().empty(); }

bool Faults::serve(Process& process) {
  std::vector<Fault>& waiting = process.state<WaitingFaults>();
  std::size_t refused = 0;
  const std::size_t served = std::erase_if(waiting, [&](const Fault& fault) {
    if (refused == kMostRefusals) return false;
    const bool is_served = serve(process, fault);
    if (!is_served) ++refused;
    return is_served;
  });
  if (refused == kMostRefusals) std::ranges::rotate(waiting, waiting.begin() + kMostRefusals);
  return served > 0;
}

bool Faults::serve(Process& process, const Fault& fault) {
  if (fault.page == process.record.identity_page) return reveal_token(process);
  PageEntry* entry = process.pages.find(fault.page);
  if (entry != nullptr && entry->incoming()) {
    const Transfer& transfer = fetcher_.join(entry->transfer(), fault);
    if (transfer.prefetched) {
      read_ahead(fetcher_, residency_, process, fault, transfer.section, Access::Kind::prefetched);
    }
    return true;
  }
  if (entry != nullptr && entry->local()) {
    if (process.fence.has_task()) return false;
    // Usually it arrived after the thread faulted. If the thread comes back, a discard took it.
    if (!entry->retried()) {
      entry->set_retried();
      process.space->wake(only(fault.page));
      return true;
    }
    residency_.remove(process, *entry);
  }
  if (process.is_undecidable(only(fault.page))) {
    return Installer::poison(process, fault.page, why_undecidable(process.record));
  }
  // With no record it never leaves.
  if (entry == nullptr && process.job.quota.meets_table_limit()) {
    return Installer::fill(process, fault.page, zero_pages());
  }
  return serve_miss(process, fault);
}

bool Faults::serve_miss(Process& process, const Fault& fault) {
  const Region* region = process.regions.find(fault.page);
  if (region == nullptr) {
    const Status status = Mappings::track_growth(process, fault.page);
    if (status.code == EAGAIN) return false;
    if (!status.ok()) {
      process.space->wake(only(fault.page));
      return true;
    }
    region = process.regions.find(fault.page);
  }
  const std::uint8_t section = region->traits.section;
  const Section& home = process.job.sections[section];
  const bool is_new = !process.pages.entries(only(fault.page)).front().used();

  std::optional<PageRange> foreseen = WorkQueue::prefetch_around(process, fault.page);
  Access::Kind kind = foreseen ? Access::Kind::prefetched : Access::Kind::miss;
  if (!foreseen && !is_new && wants_whole_chunk(process, fault, *region)) {
    foreseen = block_around(fault.page, kChunkPages);
    kind = Access::Kind::recognized;
  }
  PageRange range = foreseen.value_or(block_around(fault.page, home.config.line));
  // Zeros that have left count too: a program often clears an array long before it fills it.
  if (!foreseen && is_new && home.merges_lines()) {
    const PageRange fill =
        run_around(process, first_touch_block(process, residency_, fault.page, *region), fault.page,
                   std::not_fn(&PageEntry::used));
    if (fill.size() > range.size()) range = fill;
  }
  range =
      run_around(process, range.within(region->range), fault.page, std::mem_fn(&PageEntry::absent));

  if (!admit(process, fault, home.share, range.size())) return false;
  const std::optional<bool> is_remote =
      fetcher_.fetch(process, range, section, fault, foreseen.has_value());
  if (!is_remote) return false;
  if (*is_remote) {
    const bool has_plan = read_ahead(fetcher_, residency_, process, fault, section, kind);
    listener_.on_miss(process, fault, has_plan || foreseen);
  }
  if (!*is_remote && range.size() == kChunkPages && home.merges_lines())
    fill_ahead(process, range, *region);
  return true;
}

bool Faults::admit(Process& process, const Fault& fault, Share& share, Pages size) const {
  // The evictor cannot wait for itself.
  const shim::Channel* channel = process.channel();
  if (channel != nullptr &&
      channel->evictor_thread.load(std::memory_order_relaxed) == fault.thread) {
    return true;
  }
  const std::optional<Instant> late_since = process.fence.late_since();
  const bool throttled = late_since && share.nearly_full() && now_ - *late_since < kLongestThrottle;
  if (throttled || process.job.is_at_ceiling(size)) return false;
  if (share.room() >= size || slots_.is_full(process.job, process)) return true;
  // Markers that are held back take room too, and can leave only once they have gone in.
  if (share.exhausted() && !fetcher_.release_markers(share)) return true;
  share.want_for_fault(size);
  return false;
}

}  // namespace far
