#include "client/pager/installer.h"

#include <cstring>

#include "base/log.h"
#include "client/pager/tracing.h"

namespace far {
namespace {

constexpr Duration kLongestHold = std::chrono::seconds(2);

Share& share_of(const Transfer& transfer) {
  return *transfer.process->job.sections[transfer.section].share;
}

/// Notes what a larger section would have saved of this fetch.
void note_return(Section& section, const Transfer& transfer) {
  const std::optional<Pages> absence = section.cache->absence(transfer.ghost);
  if (!absence) return;
  section.savings.note_return(*absence, Scheduler::cost_of(transfer.fetched));
  section.demand += section.cached.count * 8 / (absence->count + section.cached.count / 4 + 1);
}

/// Until the task that an earlier daemon posted is committed, its pages' slots are out of date.
bool has_inherited_victims(const Process& process) {
  const PostedTask& task = process.task;
  return process.task_posted && task.kind == shim::Task::Kind::exchange && task.lines.empty() &&
         !task.runs.empty();
}

}  // namespace

const std::byte* zero_pages() {
  static const Mapping zeros = Mapping::anonymous(to_bytes(kChunkPages));
  return zeros.data();
}

std::optional<TransferId> Installer::start(Process& process, PageRange range, std::uint8_t section,
                                           Urgency urgency) {
  if (has_inherited_victims(process)) return {};
  Job& job = process.job;
  if (!context_.scheduler.may_start(job.seat, range.size(), context_.now)) return {};
  const std::span<PageEntry> entries = process.pages.entries(range);
  std::size_t remote = 0;
  for (const PageEntry& entry : entries) {
    if (entry.slot != Slot::none) slots_[remote++] = entry.slot;
  }
  const Pages buffer_size = remote == 0 ? Pages{1} : range.size();
  const std::optional<TransferId> id =
      context_.transfers.take(buffer_size, urgency, job.user_buffers);
  if (!id) {
    if (const auto held = context_.transfers.oldest_held(buffer_size)) release(*held);
    return {};
  }

  Transfer& transfer = context_.transfers[*id];
  transfer.process = &process;
  transfer.range = range;
  transfer.state = Transfer::State::fetching;
  transfer.section = section;
  transfer.prefetched = urgency == Urgency::prefetch;
  transfer.zeros = remote == 0;
  transfer.fetched = Pages{remote};
  transfer.ghost = entries.front().ghost();
  for (PageEntry& entry : entries) entry.set_incoming(*id);
  share_of(transfer).used += range.size();
  share_of(transfer).incoming += range.size();
  process.job.note_peak();

  context_.scheduler.on_start(job.seat, range.size());
  if (remote == 0) return id;
  context_.scheduler.on_fetch(job.seat, *id, range.size());
  context_.store.fetch(*id, {slots_.data(), remote}, transfer.buffer, urgency);
  return id;
}

void Installer::dispatch(TransferId id) {
  if (context_.transfers[id].zeros) arrive(id);
}

void Installer::on_fetched(FetchResult result) {
  Transfer& transfer = context_.transfers[result.tag];
  context_.scheduler.on_fetched(result.tag, context_.now);
  if (transfer.process == nullptr) {
    context_.transfers.give_back(result.tag);
    return;
  }
  transfer.state = Transfer::State::held;
  if (!result.ok) {
    on_lost(result.tag);
    return;
  }
  SectionCounters& counters = transfer.process->job.sections[transfer.section].counters;
  counters.fetched += transfer.fetched;
  note_return(transfer.process->job.sections[transfer.section], transfer);
  if (transfer.prefetched) counters.prefetched += transfer.fetched;
  if (transfer.fetched < transfer.range.size()) spread_fetched_pages(transfer);
  transfer.held_since = context_.now;
  if (!transfer.marker || transfer.waiters > 0) arrive(result.tag);
}

void Installer::spread_fetched_pages(Transfer& transfer) {
  const std::span<PageEntry> entries = transfer.process->pages.entries(transfer.range);
  std::size_t packed = transfer.fetched.count;
  for (std::size_t page = entries.size(); page > packed;) {
    --page;
    const bool zero = entries[page].slot == Slot::none;
    const std::byte* source = zero ? zero_pages() : transfer.buffer + --packed * kPageSize;
    std::memcpy(transfer.buffer + page * kPageSize, source, kPageSize);
  }
}

void Installer::on_lost(TransferId id) {
  Transfer& transfer = context_.transfers[id];
  if (transfer.waiters > 0 && transfer.range.size() == Pages{1}) {
    transfer.lost = true;
    arrive(id);
    return;
  }
  // The page that a thread needs may be sound, though a neighbour is not.
  const Transfer failed = transfer;
  cancel(id);
  if (failed.waiters == 0) return;
  const PageRange page = PageRange::of(failed.first_waited, Pages{1});
  Scheduler::excuse(failed.process->job.seat, page.size());
  if (const auto retry = start(*failed.process, page, failed.section, Urgency::demand)) {
    context_.transfers[*retry].waiters = context_.transfers[*retry].remote_waiters = 1;
    context_.transfers[*retry].waiting_since = failed.waiting_since / failed.waiters;
    context_.transfers[*retry].first_waited = failed.first_waited;
    dispatch(*retry);
  }
}

void Installer::release(TransferId id) {
  if (context_.transfers[id].state == Transfer::State::held) arrive(id);
}

void Installer::release_stale() {
  for (TransferId id = 0; id < context_.transfers.count(); ++id) {
    const Transfer& transfer = context_.transfers[id];
    if (transfer.state != Transfer::State::held) continue;
    const bool is_awaited = transfer.process->homing || transfer.process->job.record.recalled;
    if (is_awaited || context_.now - transfer.held_since > kLongestHold) arrive(id);
  }
}

void Installer::arrive(TransferId id) {
  Transfer& transfer = context_.transfers[id];
  Process& process = *transfer.process;
  transfer.state = Transfer::State::arrived;
  // A move that splits its page leaves a table in the evictor's place too, which splits the next.
  if (transfer.range.size() == kChunkPages && uses_huge_pages(process, share_of(transfer)) &&
      !process.pages.is_split(transfer.range.first)) {
    process.huge_arrived.push_back(id);
  } else {
    process.arrived.push_back(id);
  }
  context_.activate(process);
}

void Installer::install_arrived(Process& process) {
  std::size_t installed = 0;
  for (; installed < process.arrived.size(); ++installed) {
    const TransferId id = process.arrived[installed];
    if (!(context_.transfers[id].lost ? poison(id) : copy_in(id))) break;
    finish(id);
  }
  process.arrived.erase(process.arrived.begin(),
                        process.arrived.begin() + static_cast<std::ptrdiff_t>(installed));
}

bool Installer::poison(TransferId id) {
  Transfer& transfer = context_.transfers[id];
  Process& process = *transfer.process;
  const Status status = process.space->poison(transfer.range.first);
  if (status.code == EAGAIN) {
    process.interrupted = true;
    return false;
  }
  if (status.ok()) {
    process.job.lost += Pages{1};
    log::error("job \"{}\" ({}): the page at {:#x} cannot be fetched, so its reader gets SIGBUS",
               process.job.name, process.job.command, transfer.range.first.address());
  }
  advance(transfer, Pages{1}, false);
  return true;
}

bool Installer::copy_in(TransferId id) {
  Transfer& transfer = context_.transfers[id];
  Process& process = *transfer.process;
  Pages reach = kChunkPages;
  while (!transfer.range.empty()) {
    const PageRange part = transfer.range.within(PageRange::of(transfer.range.first, reach));
    const std::byte* source =
        transfer.zeros ? zero_pages() : transfer.buffer + to_bytes(transfer.done).count;
    const Progress progress = process.space->copy(part, source);
    const int code = progress.status.code;
    if (progress.done > Pages{}) {
      process.pages.set_split(part.first, true);
      advance(transfer, progress.done, true);
      reach = std::min(reach * 2, kChunkPages);
    } else if (code == EAGAIN || code == ENOMEM || code == ESRCH || code == EINTR) {
      process.interrupted = true;
      return false;
    } else if (code != EEXIST && part.size() > Pages{1}) {
      // It spans two mappings, such as both sides of an mprotect.
      reach = part.size() / 2;
    } else {
      if (code == EEXIST) on_found_present(process, part.first);
      advance(transfer, Pages{1}, false);
    }
  }
  return true;
}

void Installer::on_found_present(Process& process, PageNumber page) {
  process.unknowns.doubtful.add(PageRange::of(page, Pages{1}));
  // No survey will find it, and a recall would ask for its old copy for ever.
  if (!process.evicts()) context_.release_slot(process, page);
}

void Installer::on_moved_in(TransferId id, Pages pages) {
  Transfer& transfer = context_.transfers[id];
  if (pages > Pages{}) advance(transfer, std::min(pages, transfer.range.size()), true);
  if (transfer.range.empty()) {
    finish(id);
  } else {
    transfer.process->arrived.push_back(id);
  }
}

void Installer::advance(Transfer& transfer, Pages pages, bool landed) {
  Process& process = *transfer.process;
  const PageRange part = PageRange::of(transfer.range.first, pages);
  transfer.range.first = part.end;
  transfer.done += pages;
  share_of(transfer).used -= pages;
  share_of(transfer).incoming -= pages;
  if (!landed) {
    for (PageEntry& entry : process.pages.entries(part)) entry.set_absent(Ghost::none);
    if (process.space) process.space->wake(part);
    return;
  }
  context_.residency.add(process, part, transfer.section,
                         {.prefetched = transfer.prefetched, .ghost = transfer.ghost},
                         context_.now);
  if (context_.nodes_full(process.job)) {
    // The copy would only save a write, and another page needs its place.
    context_.release_slots(process, part);
  }
}

void Installer::finish(TransferId id) {
  const Transfer& transfer = context_.transfers[id];
  SectionCounters& counters = transfer.process->job.sections[transfer.section].counters;
  const Duration stall =
      context_.now.time_since_epoch() * transfer.waiters - transfer.waiting_since;
  counters.stall += stall;
  if (transfer.waiters > 0) {
    transfer.process->job.symptoms.note_wait(stall / transfer.waiters, context_.now);
  }
  trace_arrival(context_, transfer, stall);
  if (transfer.remote_waiters > 0) {
    counters.misses.add(stall / transfer.waiters, transfer.remote_waiters);
  }
  if (transfer.remote_waiters > 0 && !transfer.prefetched) {
    context_.rhythm.woken = transfer.process->id;
    context_.rhythm.woken_at = context_.now;
    // The thread often takes this core at once, and so has missed again by now.
    transfer.process->readable = true;
  }
  context_.transfers.give_back(id);
}

void Installer::cancel(TransferId id) {
  Transfer& transfer = context_.transfers[id];
  Process& process = *transfer.process;
  advance(transfer, transfer.range.size(), false);
  if (transfer.state == Transfer::State::fetching) {
    transfer.process = nullptr;
    return;
  }
  std::erase(process.arrived, id);
  std::erase(process.huge_arrived, id);
  finish(id);
}

void Installer::cancel(Process& process, PageRange range) {
  process.pages.for_each(range, [&](PageRange, std::span<PageEntry> entries) {
    for (const PageEntry& entry : entries) {
      if (entry.incoming()) cancel(entry.transfer());
    }
  });
  std::erase_if(process.wishes, [&](const Wish& wish) { return wish.range.overlaps(range); });
}

}  // namespace far
