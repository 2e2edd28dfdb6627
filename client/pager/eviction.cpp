#include "client/pager/eviction.h"

#include <cstring>

#include "client/pager/tracing.h"

namespace far {
namespace {

using shim::Outcome;

constexpr Duration kStuckRetry = std::chrono::milliseconds(500);
constexpr Pages kMostStuckRetried{2048};
/// Scattered pages move one call at a time, and the process's faults wait meanwhile.
constexpr std::size_t kMostLines = 384;

bool is_zero(const std::byte* page) { return std::memcmp(page, zero_pages(), kPageSize) == 0; }

bool must_stay(const Process& process, const Line& line) {
  return process.record.undecidable ||
         (process.record.has_undecidable_regions &&
          std::ranges::any_of(process.regions.within(line.range()),
                              [](const Region& region) { return region.traits.undecidable; }));
}

/// Never into a whole chunk, which the evictor would make a huge page of. That is costly, and
/// wasted on one that came in parts, as it is likely to again.
bool may_join(PageRange run, PageRange next) {
  return run.end == next.first && next.first != next.first.rounded_down(kChunkPages) &&
         run.size() + next.size() < kChunkPages;
}

Line::State stuck_state(Outcome outcome) {
  if (outcome == Outcome::busy) return Line::State::pinned;
  return outcome == Outcome::locked ? Line::State::locked : Line::State::read_only;
}

}  // namespace

bool Eviction::prepare(Process& process) {
  add_victims(process);
  add_installs(process);
  context_.promised_slots += process.task.pages;
  return !process.task.runs.empty() || !process.task.installs.empty();
}

void Eviction::add_victims(Process& process) {
  PostedTask& task = process.task;
  // A page that has come out must find a place, so the slots are set aside first.
  const Pages most = std::min({Pages{shim::kTaskPages}, context_.spare_slots(process.job),
                               context_.store.free_buffers({process.job.priority})});
  bool recycle = false;
  for (; !process.victims.empty() && task.lines.size() < kMostLines; process.victims.pop_front()) {
    const LineId id = process.victims.front();
    if (context_.residency.free_if_empty(id)) continue;
    const Line& line = context_.residency[id];
    if (must_stay(process, line)) {
      context_.residency.set_state(id, Line::State::pinned);
      process.stuck.push_back(id);
      continue;
    }
    if (task.pages + Pages{line.pages} > most) break;
    recycle = recycle || uses_huge_pages(process, *process.job.sections[line.section].share);
    task.lines.push_back(id);
    task.pages += Pages{line.pages};
    for_each_run(
        line.range(), process.pages.entries(line.range()),
        [&](const PageEntry& entry) { return entry.local() && entry.line() == id; },
        [&](PageRange run) {
          if (!task.runs.empty() && may_join(task.runs.back(), run)) {
            task.runs.back().end = run.end;
          } else {
            task.runs.push_back(run);
          }
        });
  }
  process.channel()->task.recycle = recycle ? 1 : 0;
}

void Eviction::add_installs(Process& process) {
  shim::Channel& channel = *process.channel();
  std::vector<TransferId>& installs = process.task.installs;
  for (; !process.huge_arrived.empty() && installs.size() < shim::kTaskChunks;
       process.huge_arrived.pop_front()) {
    const Transfer& transfer = context_.transfers[process.huge_arrived.front()];
    channel.task.installs[installs.size()] = {transfer.range.first, transfer.zeros ? 1U : 0U};
    if (!transfer.zeros) {
      std::memcpy(&channel.inbox[installs.size() * kChunkSize], transfer.buffer, kChunkSize);
    }
    installs.push_back(process.huge_arrived.front());
  }
}

void Eviction::inherit(Process& process) {
  const shim::Task& posted = process.channel()->task;
  const std::size_t count = std::min<std::size_t>(posted.run_count, posted.runs.size());
  for (std::size_t index = 0; index < count; ++index) {
    const PageRange run = posted.runs[index];
    if (run.empty() || run != first_chunk_of(run.within(kUserSpace))) break;
    if (process.task.pages + run.size() > Pages{shim::kTaskPages}) break;
    process.task.runs.push_back(run);
    process.task.pages += run.size();
  }
  context_.promised_slots += process.task.pages;
}

bool Eviction::commit(Process& process) {
  PostedTask& task = process.task;
  const shim::Task& result = process.channel()->task;
  for (std::size_t index = 0; index < task.installs.size(); ++index) {
    installer_.on_moved_in(task.installs[index], Pages{result.installs[index].pages_done});
  }
  task.installs.clear();
  // Nothing was set aside for a task that an earlier daemon posted. If the nodes are full, the
  // store honours the offer that it made then, and keeps in its buffer what finds no place.
  const bool inherited = task.lines.empty();
  const Priority priority{process.job.priority};
  const bool awaits_slots =
      context_.store.free_slots(priority) < task.pages && !context_.store.full(priority);
  if (context_.store.free_buffers(priority) < task.pages || (inherited && awaits_slots)) {
    return false;
  }

  std::copy_n(result.outcomes.begin(), task.pages.count, outcomes_.begin());
  std::size_t position = 0;
  for (const PageRange run : task.runs) {
    const std::size_t changed_before = changed_.size();
    store_run(process, run, position);
    if (outcomes_[position] == Outcome::moved) {
      process.pages.set_split(run.first, run.size() < kChunkPages || result.recycle == 0);
      trace(context_, process, Traced::evicted, run, changed_.size() - changed_before);
    }
    position += run.size().count;
  }
  slots_.resize(changed_.size());
  if (!changed_.empty()) context_.store.put(contents_, slots_, priority);
  order_stores();
  for (std::size_t index = 0; index < changed_.size(); ++index) {
    context_.release_slot(process, changed_[index]);
    process.pages.set_slot(changed_[index], slots_[index]);
    process.remote += Pages{1};
    process.slots += Pages{1};
  }
  changed_.clear();
  contents_.clear();

  for (auto id = task.lines.rbegin(); id != task.lines.rend(); ++id) settle_line(process, *id);
  context_.promised_slots -= task.pages;
  return true;
}

void Eviction::store_run(Process& process, PageRange run, std::size_t position) {
  const std::span<PageEntry> entries = process.pages.entries(run);
  for (PageNumber page = run.first; page < run.end; ++page) {
    PageEntry& entry = entries[(page - run.first).count];
    const Outcome outcome = outcomes_[position];
    const std::byte* content = &process.channel()->outbox[position++ * kPageSize];
    Line* line = entry.local() ? &context_.residency[entry.line()] : nullptr;
    if (outcome != Outcome::moved && outcome != Outcome::missing) {
      if (outcome == Outcome::untried) process.interrupted = true;
      if (line != nullptr)
        line->refusal = std::clamp(outcome, Outcome{line->refusal}, Outcome::read_only);
      continue;
    }
    SectionCounters& counters = process.job.sections[line == nullptr ? 0 : line->section].counters;
    if (line != nullptr) context_.residency.remove(process, entry);
    if (outcome == Outcome::missing || entry.incoming()) continue;
    counters.evicted += Pages{1};
    if (is_zero(content)) {
      context_.release_slot(process, page);
      continue;
    }
    PageStore& store = context_.store;
    if (entry.slot != Slot::none && store.holds(entry.slot, store.digest(content))) continue;
    counters.written += Pages{1};
    changed_.push_back(page);
    contents_.push_back(content);
  }
}

void Eviction::settle_line(Process& process, LineId id) {
  Line& line = context_.residency[id];
  // If one stuck line has come free, so have others.
  if (line.pages == 0 && line.state >= Line::State::pinned) process.next_stuck_retry = {};
  if (context_.residency.free_if_empty(id)) return;
  const Outcome refusal = line.refusal;
  line.refusal = Outcome::untried;
  if (refusal == Outcome::untried || (refusal == Outcome::busy && !line.unshared)) {
    line.unshared = line.unshared || refusal == Outcome::busy;
    // Unsharing copied its pages. Were it to wait its turn, a child would copy all that it
    // inherited.
    process.victims.push_front(id);
    return;
  }
  context_.residency.set_state(id, stuck_state(refusal));
  process.stuck.push_back(id);
}

void Eviction::abandon(Process& process) {
  PostedTask& task = process.task;
  process.victims.insert(process.victims.begin(), task.lines.begin(), task.lines.end());
  process.arrived.insert(process.arrived.end(), task.installs.begin(), task.installs.end());
  context_.promised_slots -= task.pages;
}

void Eviction::write_off(Process& process) {
  const auto stop_counting = [&](LineId id) {
    if (context_.residency[id].state != Line::State::leaving) return;
    context_.residency.set_state(id, Line::State::surplus);
  };
  std::ranges::for_each(process.task.lines, stop_counting);
  std::ranges::for_each(process.victims, stop_counting);

  // The evictor has its own copy of these, and may yet move them in.
  for (const TransferId id : std::exchange(process.task.installs, {})) {
    process.unknowns.doubtful.add(context_.transfers[id].range);
    installer_.cancel(id);
  }
  process.arrived.insert(process.arrived.end(), process.huge_arrived.begin(),
                         process.huge_arrived.end());
  process.huge_arrived.clear();
  while (process.task_posted && process.interrupted && !process.arrived.empty()) {
    installer_.cancel(process.arrived.back());
  }
}

void Eviction::retry_stuck(Process& process) {
  if (process.stuck.empty() || context_.now < process.next_stuck_retry) return;
  process.next_stuck_retry = context_.now + kStuckRetry;
  for (Pages retried; !process.stuck.empty() && retried < kMostStuckRetried;
       process.stuck.pop_front()) {
    retried += Pages{context_.residency[process.stuck.front()].pages};
    process.victims.push_back(process.stuck.front());
  }
}

void Eviction::forget(Process& process) {
  for (const LineId id : std::exchange(process.victims, {})) context_.residency.free_if_empty(id);
  for (const LineId id : std::exchange(process.stuck, {})) context_.residency.free_if_empty(id);
}

}  // namespace far
