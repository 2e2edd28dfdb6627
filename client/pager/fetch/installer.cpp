#include "client/pager/fetch/installer.h"

#include <cstring>

#include "base/log.h"
#include "client/pager/layout/event_reader.h"

namespace far {
namespace {

struct Arrivals {
  /// Ready to be copied in, by the worker or by movers.
  std::vector<TransferId> small;
  std::vector<TransferId> for_movers;
  /// For the evictor to move in, and in its task.
  std::deque<TransferId> huge;
  std::vector<TransferId> loaded;
};

}  // namespace

Installer::Installer(Movers& movers, Transfers& transfers, Residency& residency,
                     const SlotBudget& slots, const Instant& now)
    : movers_(movers), transfers_(transfers), residency_(residency), slots_(slots), now_(now) {
  for (TransferId id = 0; id < transfers.all().size(); ++id) copies_.emplace_back(*this, id);
}

void Installer::add(TransferId id) {
  Transfer& transfer = transfers_[id];
  Process& process = *transfer.process;
  transfer.state = Transfer::State::arrived;
  // A move that splits its page leaves a table in the evictor's place too, which splits the next.
  const bool is_huge = transfer.range.size() == kChunkPages &&
                       process.uses_huge_pages(transfer.home().share) &&
                       !process.pages.is_split(transfer.range.first);
  auto& arrivals = process.state<Arrivals>();
  auto& copied = transfer.mover == Mover::none ? arrivals.small : arrivals.for_movers;
  is_huge ? arrivals.huge.push_back(id) : copied.push_back(id);
  process.activate();
}

bool Installer::has_work(const Process& process) {
  const auto& arrivals = process.state<Arrivals>();
  return !arrivals.small.empty() || !arrivals.for_movers.empty() || !arrivals.huge.empty();
}

Instant Installer::next_deadline(const Process& process) const {
  const auto& arrivals = process.state<Arrivals>();
  const bool may_post = !arrivals.for_movers.empty() && !EventReader::awaits_copies(process);
  return (may_post || !arrivals.small.empty()) && process.fence.may_copy_in() ? now_ : kNever;
}

bool Installer::install(Process& process) {
  std::vector<TransferId>& arrived = process.state<Arrivals>().small;
  auto next = arrived.begin();
  for (; next != arrived.end() && process.fence.may_copy_in(); finish(*next++)) {
    Transfer& transfer = transfers_[*next];
    if (transfer.lost && poison(process, transfer.range.first, "it cannot be fetched")) {
      advance(transfer, Pages{1}, false);
    } else if (transfer.lost || !copy_in(transfer)) {
      break;
    }
  }
  const bool finished_any = next != arrived.begin();
  arrived.erase(arrived.begin(), next);
  return finished_any;
}

void Installer::post_copies(Process& process) {
  std::vector<TransferId>& ready = process.state<Arrivals>().for_movers;
  if (ready.empty() || !process.fence.may_copy_in() || EventReader::awaits_copies(process)) return;
  for (const TransferId id : ready) {
    Transfer& transfer = transfers_[id];
    transfer.state = Transfer::State::copying;
    Copy& copy = copies_[id];
    copy.space = process.space.get();
    copy.range = transfer.range;
    copy.source = transfer.buffer;
    process.fence.on_copy_posted();
    if (copy.range.size() == Pages{1}) ++short_copies_;
    movers_.post(transfer.mover, copy);
  }
  ready.clear();
}

void Installer::on_copied(TransferId id, Pages done) {
  has_news_ = true;
  if (copies_[id].range.size() == Pages{1}) --short_copies_;
  Transfer& transfer = transfers_[id];
  if (transfer.process == nullptr) return transfers_.give_back(id);
  Process& process = *transfer.process;
  process.fence.on_copy_ended();
  process.activate();
  if (done > Pages{}) advance_copy(transfer, done);
  if (transfer.range.empty()) return finish(id);
  transfer.state = Transfer::State::arrived;
  process.state<Arrivals>().small.push_back(id);
}

void Installer::advance_copy(Transfer& transfer, Pages pages) {
  transfer.process->pages.set_split(transfer.range.first, true);
  advance(transfer, pages, true);
}

bool Installer::copy_in(Transfer& transfer) {
  Process& process = *transfer.process;
  Pages reach = kChunkPages;
  while (!transfer.range.empty()) {
    const PageRange part = transfer.range.within(PageRange::of(transfer.range.first, reach));
    const std::byte* source =
        transfer.zeros ? zero_pages() : transfer.buffer + to_bytes(transfer.done).count;
    const auto [done, status] =
        process.fence.copy(part, source, transfer.holds_waiter ? Waiters::stay : Waiters::wake);
    if (done > Pages{}) {
      advance_copy(transfer, done);
      reach = std::min(reach * 2, kChunkPages);
    } else if (EventFence::is_refusal(status)) {
      return false;
    } else if (status.code != EEXIST && part.size() > Pages{1}) {
      // It spans two mappings, such as both sides of an mprotect.
      reach = part.size() / 2;
    } else {
      if (status.code == EEXIST) process.survey.doubt(only(part.first));
      // No survey will find it, and a recall would ask for its old copy for ever.
      if (status.code == EEXIST && !process.fence.may_evict()) process.release_slot(part.first);
      advance(transfer, Pages{1}, false);
    }
  }
  return true;
}

bool Installer::fill(Process& process, PageNumber page, const std::byte* content) {
  const Status status = process.fence.copy(only(page), content).status;
  if (status.code == EAGAIN) return false;
  if (!status.ok()) process.space->wake(only(page));
  return true;
}

bool Installer::poison(Process& process, PageNumber page, std::string_view why) {
  const Status status = process.fence.poison(page);
  if (status.code == EAGAIN) return false;
  if (!status.ok()) return process.space->wake(only(page)), true;
  process.job.note_lost_page();
  log::error("{}: the page at {:#x} is lost, so its reader gets SIGBUS: {}", process.job.label,
             page.address(), why);
  return true;
}

void Installer::advance(Transfer& transfer, Pages pages, bool landed) {
  Process& process = *transfer.process;
  const PageRange part = PageRange::of(transfer.range.first, pages);
  transfer.range.first = part.end;
  transfer.done += pages;
  transfer.home().share.remove_incoming(pages);
  if (!landed) {
    for (PageEntry& entry : process.pages.entries(part)) entry.set_absent(Ghost::none);
    if (process.space) process.space->wake(part);
    return;
  }
  residency_.add(process, part, transfer.section,
                 {.prefetched = transfer.prefetched, .ghost = transfer.ghost});
  process.show_presence(part, Whereabouts::local);
  if (transfer.passed) residency_.on_passed(process, part, transfer.section);
  // The copy would only save a write, and another page needs its place.
  if (slots_.is_full(process.job)) process.release_own_slots(part);
  if (process.job.has_short_lines()) process.release_patched_slots(part);
}

void Installer::finish(TransferId id) {
  const Transfer& transfer = transfers_[id];
  Process& process = *transfer.process;
  SectionCounters& counters = transfer.home().counters;
  const Duration stall = now_.time_since_epoch() * transfer.waiters - transfer.waiting_since;
  counters.stall += stall;
  if (transfer.waiters > 0) process.job.symptoms.note_wait(stall / transfer.waiters, now_);
  if (transfer.remote_waiters > 0) {
    counters.misses.add(stall / transfer.waiters, transfer.remote_waiters);
  }
  if (transfer.remote_waiters > 0 && !transfer.prefetched && !transfer.holds_waiter) {
    rhythm_.wait = stall / transfer.waiters;
    rhythm_.woken = process.id;
    rhythm_.woken_at = now_;
    // The thread often takes this core at once, and so has missed again by now.
    EventReader::on_readable(process);
  }
  const Traced fetch = transfer.prefetched ? Traced::prefetched : Traced::fetched;
  const Duration shown = std::max(stall, Duration{transfer.waiters > 0 ? 1 : 0});
  process.trace(now_, transfer.zeros ? Traced::zero_filled : fetch,
                {transfer.range.first - transfer.done, transfer.range.end},
                std::chrono::nanoseconds(shown).count());
  transfers_.give_back(id);
}

void Installer::cancel(TransferId id) {
  Transfer& transfer = transfers_[id];
  const bool is_copying = transfer.state == Transfer::State::copying;
  if (is_copying) {
    // Only the end of a process does this, and its address space is about to go.
    movers_.call(transfer.mover, [] {});
    transfer.process->fence.on_copy_ended();
  }
  advance(transfer, transfer.range.size(), false);
  if (is_copying || transfer.state == Transfer::State::fetching) {
    transfer.process = nullptr;
    return;
  }
  std::erase(transfer.process->state<Arrivals>().small, id);
  std::erase(transfer.process->state<Arrivals>().for_movers, id);
  std::erase(transfer.process->state<Arrivals>().huge, id);
  finish(id);
}

void Installer::cancel(Process& process, PageRange range) {
  process.pages.for_each(range, [&](PageRange, std::span<PageEntry> entries) {
    for (const PageEntry& entry : entries) {
      if (entry.incoming()) cancel(entry.transfer());
    }
  });
}

std::size_t Installer::load(Process& process) {
  auto& [small, for_movers, huge, loaded] = process.state<Arrivals>();
  shim::Channel& channel = *process.channel();
  for (; !huge.empty() && loaded.size() < shim::kTaskChunks; huge.pop_front()) {
    const Transfer& transfer = transfers_[huge.front()];
    channel.task.installs[loaded.size()] = {transfer.range.first, transfer.zeros ? 1U : 0U};
    if (!transfer.zeros) {
      std::memcpy(&channel.inbox[loaded.size() * kChunkSize], transfer.buffer, kChunkSize);
    }
    loaded.push_back(huge.front());
  }
  return loaded.size();
}

void Installer::unload(Process& process, bool has_run) {
  auto& [small, for_movers, huge, loaded] = process.state<Arrivals>();
  for (std::size_t index = 0; index < loaded.size(); ++index) {
    Transfer& transfer = transfers_[loaded[index]];
    const Pages moved{has_run ? process.channel()->task.installs[index].pages_done : 0};
    if (moved > Pages{}) advance(transfer, std::min(moved, transfer.range.size()), true);
    // Any rest is copied instead.
    transfer.range.empty() ? finish(loaded[index]) : small.push_back(loaded[index]);
  }
  loaded.clear();
}

void Installer::write_off(Process& process) {
  auto& [small, for_movers, huge, loaded] = process.state<Arrivals>();
  // The evictor has its own copy of these, and may yet move them in.
  for (const TransferId id : std::exchange(loaded, {})) {
    process.survey.doubt(transfers_[id].range);
    cancel(id);
  }
  small.insert(small.end(), huge.begin(), huge.end());
  huge.clear();
  if (!process.fence.has_task() || process.fence.may_copy_in()) return;
  // These would hold their buffers until an event is applied, and that waits for the task.
  while (!small.empty()) cancel(small.back());
  while (!for_movers.empty()) cancel(for_movers.back());
}

}  // namespace far
