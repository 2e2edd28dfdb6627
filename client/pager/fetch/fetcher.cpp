#include "client/pager/fetch/fetcher.h"

#include <cstring>

#include "client/pager/lines/away_pages.h"

namespace far {
namespace {

constexpr Duration kLongestHold = std::chrono::seconds(2);

/// The store packs the pages that have slots. This moves each to its place, with zeros between.
void spread_fetched_pages(const Transfer& transfer) {
  const std::span<PageEntry> entries = transfer.process->pages.entries(transfer.range);
  std::size_t packed = transfer.fetched.count;
  for (std::size_t page = entries.size(); page > packed;) {
    --page;
    const bool zero = entries[page].slot == Slot::none;
    const std::byte* source = zero ? zero_pages() : transfer.buffer + --packed * kPageSize;
    std::memcpy(transfer.buffer + page * kPageSize, source, kPageSize);
  }
}

}  // namespace

std::optional<TransferId> Fetcher::start(Process& process, PageRange range, std::uint8_t section,
                                         Urgency urgency) {
  Job& job = process.job;
  if (!process.fence.may_fetch() || !scheduler_.may_start(job.seat, range.size(), now_)) return {};
  const std::span<PageEntry> entries = process.pages.entries(range);
  std::size_t remote = 0;
  for (const PageEntry& entry : entries) {
    if (entry.slot != Slot::none) asked_[remote++] = entry.slot;
  }
  const Pages buffer_size = remote == 0 ? Pages{1} : range.size();
  const std::optional<TransferId> id = transfers_.take(buffer_size, urgency, &job);
  if (!id) {
    if (const auto held = transfers_.oldest_held(buffer_size)) installer_.add(*held);
    return {};
  }

  Transfer& transfer = transfers_[*id];
  transfer.process = &process;
  transfer.range = range;
  transfer.section = section;
  transfer.prefetched = urgency == Urgency::prefetch;
  transfer.zeros = remote == 0;
  const bool is_at_hand = transfer.zeros || (urgency == Urgency::demand && take_copy(transfer));
  transfer.state = is_at_hand ? Transfer::State::held : Transfer::State::fetching;
  transfer.fetched = Pages{is_at_hand ? 0 : remote};
  transfer.ghost = entries.front().ghost();
  if (AwayPages* away = AwayPages::of(process)) away->on_coming(range, section);
  for (PageEntry& entry : entries) entry.set_incoming(*id);
  transfer.home().share.add_incoming(range.size());
  job.note_peak();

  scheduler_.on_start(job.seat, range.size());
  if (is_at_hand) return id;
  scheduler_.on_fetch(job.seat, *id, range.size());
  store_.fetch(*id, {asked_.data(), remote}, transfer.buffer, urgency);
  return id;
}

bool Fetcher::take_copy(const Transfer& transfer) {
  Process& process = *transfer.process;
  if (!process.job.sampler || transfer.range.size() != Pages{1}) return false;
  const std::byte* copy = process.job.sampler->copy_of({process.id, transfer.range.first});
  if (copy == nullptr || !store_.holds(process.pages.find(transfer.range.first)->slot, copy))
    return false;
  std::memcpy(transfer.buffer, copy, kPageSize);
  return true;
}

std::optional<bool> Fetcher::fetch(Process& process, PageRange range, std::uint8_t section,
                                   const Fault& fault, bool foreseen) {
  const Ghost ghost = process.pages.find(fault.page)->ghost();
  const std::optional<TransferId> id = start(process, range, section, Urgency::demand);
  if (!id) return {};
  transfers_[*id].prefetched = foreseen;
  transfers_[*id].ghost = ghost;
  return join(*id, fault).fetched > Pages{};
}

bool Fetcher::prefetch(Process& process, PageRange range, std::uint8_t section, bool marker) {
  const std::optional<TransferId> id = start(process, range, section, Urgency::prefetch);
  if (id) transfers_[*id].marker = marker;
  return id.has_value();
}

std::optional<Pages> Fetcher::fetch_foreseen(Process& process, PageRange range,
                                             std::uint8_t section) {
  const std::optional<TransferId> id = start(process, range, section, Urgency::prefetch);
  if (!id) return {};
  transfers_[*id].prefetched = false;
  return transfers_[*id].fetched;
}

bool Fetcher::fill(Process& process, PageRange range, std::uint8_t section) {
  const std::optional<TransferId> id = start(process, range, section, Urgency::prefetch);
  if (!id) return false;
  // To the cache it is new memory, and no part of a stream.
  transfers_[*id].prefetched = false;
  installer_.add(*id);
  return true;
}

const Transfer& Fetcher::join(TransferId id, const Fault& fault) {
  Transfer& transfer = transfers_[id];
  transfer.home().note_fault();
  if (transfer.state == Transfer::State::fetching) {
    ++transfer.home().counters.remote_faults;
    ++transfer.remote_waiters;
  }
  transfer.holds_waiter = false;
  if (transfer.waiters++ == 0) transfer.first_waited = fault.page;
  transfer.waiting_since += fault.since.time_since_epoch();
  if (transfer.state == Transfer::State::held) installer_.add(id);
  return transfer;
}

void Fetcher::on_fetched(FetchResult result) {
  Transfer& transfer = transfers_[result.tag];
  scheduler_.on_fetched(result.tag, now_);
  if (transfer.process == nullptr) return transfers_.give_back(result.tag);
  transfer.state = Transfer::State::held;
  if (!result.ok) return on_lost(result.tag);
  Section& home = transfer.home();
  home.counters.fetched += transfer.fetched;
  home.note_return(transfer.ghost, Scheduler::cost_of(transfer.fetched));
  if (transfer.prefetched) home.counters.prefetched += transfer.fetched;
  if (transfer.fetched < transfer.range.size()) spread_fetched_pages(transfer);
  if (PageSampler* sampler = transfer.process->job.sampler.get())
    sampler->keep_copy({transfer.process->id, transfer.range.first}, transfer.buffer);
  transfer.held_since = now_;
  if (!transfer.marker || transfer.waiters > 0) {
    transfer.mover = transfer.holds_waiter ? Mover::none : result.mover;
    installer_.add(result.tag);
  }
}

void Fetcher::on_lost(TransferId id) {
  Transfer& transfer = transfers_[id];
  transfer.lost = transfer.waiters > 0 && transfer.range.size() == Pages{1};
  if (transfer.lost) return installer_.add(id);
  // The page that a thread needs may be sound, though a neighbour is not.
  const Transfer failed = transfer;
  installer_.cancel(id);
  if (failed.waiters == 0) return;
  Scheduler::excuse(failed.process->job.seat, Pages{1});
  const auto retry =
      start(*failed.process, only(failed.first_waited), failed.section, Urgency::demand);
  if (!retry) return;
  Transfer& again = transfers_[*retry];
  again.waiters = again.remote_waiters = 1;
  again.waiting_since = failed.waiting_since / failed.waiters;
  again.first_waited = failed.first_waited;
  if (again.state == Transfer::State::held) installer_.add(*retry);
}

void Fetcher::release_stale() {
  for (TransferId id = 0; id < transfers_.all().size(); ++id) {
    if (transfers_[id].state != Transfer::State::held) continue;
    const Process& process = *transfers_[id].process;
    const bool is_awaited = process.fence.is_coming_home() || process.job.record.recalled;
    if (is_awaited || now_ - transfers_[id].held_since > kLongestHold) installer_.add(id);
  }
}

void Fetcher::on_passed(Process& process, PageRange range) {
  if (range.empty() || process.pages.find(range.first) == nullptr) return;
  for (const PageEntry& entry : process.pages.entries(range)) {
    if (entry.incoming() && transfers_[entry.transfer()].state >= Transfer::State::arrived)
      transfers_[entry.transfer()].passed = true;
  }
}

void Fetcher::drop_markers(Process& process, PageRange range) {
  for (const PageEntry& entry : process.pages.entries(range)) {
    if (!entry.incoming() || transfers_[entry.transfer()].state != Transfer::State::held) continue;
    const Transfer dropped = transfers_[entry.transfer()];
    installer_.cancel(entry.transfer());
    for (PageEntry& part : process.pages.entries(dropped.range)) part.set_absent(dropped.ghost);
  }
}

bool Fetcher::release_markers(const Share& share) {
  bool found = false;
  for (TransferId id = 0; share.incoming() > Pages{} && id < transfers_.all().size(); ++id) {
    const Transfer& transfer = transfers_[id];
    if (!transfer.marker || transfer.state == Transfer::State::fetching) continue;
    if (&transfer.home().share != &share || !transfer.process->fence.may_copy_in()) continue;
    if (transfer.state == Transfer::State::held) installer_.add(id);
    found = true;
  }
  return found;
}

}  // namespace far
