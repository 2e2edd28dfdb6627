#include "client/pager/evict/evictor_link.h"

#include "client/pager/lines/away_pages.h"

namespace far {
namespace {

using Kind = shim::Task::Kind;
using Stage = shim::Task::State;

constexpr Duration kPatience = std::chrono::milliseconds(100);
/// A server may have hundreds of idle children, whose buffers would take up to 8 MiB each.
constexpr Duration kIdleAfter = std::chrono::milliseconds(500);
/// Scattered pages move one call at a time, and their room comes free only when all have.
constexpr std::size_t kMostLines = 384;

/// Takes a task back, unless the evictor has started it.
bool revoke(shim::Task& task) {
  Stage expected = Stage::posted;
  return task.state.compare_exchange_strong(expected, Stage::idle) || expected == Stage::idle;
}

/// Never into a whole chunk, which the evictor would make a huge page of. That is costly, and
/// wasted on one that came in parts, as it is likely to again.
bool may_join(PageRange run, PageRange next) {
  return run.end == next.first && next.first != next.first.rounded_down(kChunkPages) &&
         run.size() + next.size() < kChunkPages;
}

/// So small a heap beside shared regions is not worth a lease.
bool is_small(Pages own, const Job& job) {
  return own <= std::min(job.budget() / 16, to_pages(mib(1)));
}

bool needs_slots(const Process& process) {
  return !process.only_borrows() && (process.job.is_paging() || (process.fence.may_evict() &&
                                                                 Residency::has_victims(process)));
}

}  // namespace

Instant EvictorLink::advance(Process& process) {
  const bool has_asked = needs_slots(process) && slots_.add_need(process.job.priority);
  update_bill(process);
  // An event has cancelled it, and need not wait for the evictor to find that out.
  const bool is_revoked =
      process.fence.has_task() && process.fence.is_behind() && revoke(process.channel()->task);
  if (is_revoked) {
    abandon(process);
    process.fence.interrupt();
  }
  const bool had_no_need = process.only_borrows();
  const Pages unplaced = Residency::tally_of(process).unplaced;
  if (process.fence.may_post_task()) post(process);
  const bool is_changed =
      had_no_need != process.only_borrows() || unplaced != Residency::tally_of(process).unplaced;
  return has_asked || is_revoked || is_changed ? now_ : kNever;
}

void EvictorLink::post(Process& process) {
  shim::Task& posted = process.channel()->task;
  Task& task = process.state<State>().task;
  if (process.survey.settle(*process.channel(), now_)) process.space->nudge();
  if (!process.job.quota.meets_table_limit()) {
    process.survey.take_runs(process.regions, now_, task.runs);
  }
  task.kind = task.runs.empty() ? Kind::exchange : Kind::survey;
  if (task.kind == Kind::exchange) add_victims(process, task);
  const std::size_t installs = task.kind == Kind::exchange ? huge_pages_.load(process) : 0;
  bool& has_worked = process.state<State>().has_worked;
  const bool is_work = !task.runs.empty() || installs > 0;
  if (!is_work && !(has_worked && now_ - task.since > kIdleAfter)) return;
  has_worked = is_work;
  task.since = now_;
  if (process.record.key == KeyId::secret) process.mirror.edit()->key = store_.new_key();
  process.mirror.edit()->has_task = true;
  update_bill(process);

  if (task.kind == Kind::exchange) write_back_.prepare(process, task.runs);
  posted.lock.reset();
  posted.kind = task.kind;
  posted.run_count = static_cast<std::uint32_t>(task.runs.size());
  posted.install_count = static_cast<std::uint32_t>(installs);
  std::ranges::copy(task.runs, posted.runs.begin());
  // If the process dies during the task, these tell which pages its core file lacks.
  posted.outcomes.fill(shim::Outcome::untried);
  posted.last_move = {};
  posted.state.store(Stage::posted);
  process.space->nudge();
}

void EvictorLink::promise_slots(const Job& job, Task& task) {
  task.slots = SlotBudget::slots_for(job, task.pages);
  slots_.promise(task.slots);
}

void EvictorLink::add_victims(Process& process, Task& task) {
  const Job& job = process.job;
  process.channel()->task.recycle = 0;
  const Pages most = std::min(Pages{shim::kTaskPages},
                              SlotBudget::pages_for(job, store_.free_buffers(job.priority)));
  const bool borrows = process.pages.borrowed() > Pages{};
  if ((borrows && process.pages.borrowed() == process.pages.slots()) ||
      ((borrows || job.record.recalled) && slots_.is_full(job))) {
    const bool needs_lease = !add_borrowed_victims(process, task, most);
    process.has_own_victims = needs_lease || !is_small(Residency::tally_of(process).unplaced, job);
    if (!needs_lease) return;
  }
  // A page that has come out must find a place, so the slots are set aside first.
  const Pages placed = std::min(most, slots_.spare(job));
  while (task.lines.size() < kMostLines) {
    const std::optional<LineId> id = residency_.take_victim(process, placed - task.pages);
    if (!id) break;
    add_line(process, task, *id);
  }
  promise_slots(job, task);
}

bool EvictorLink::add_borrowed_victims(Process& process, Task& task, Pages most) {
  const Job& job = process.job;
  while (task.lines.size() < kMostLines) {
    const std::optional<LineId> id = residency_.take_victim(process, kChunkPages);
    if (!id) break;
    const Line& line = residency_[*id];
    const auto is_own = [&](const PageEntry& entry) {
      return entry.local() && entry.line() == id &&
             (entry.slot == Slot::none || !store_.is_borrowed(entry.slot));
    };
    const Pages own(std::ranges::count_if(process.pages.entries(line.range()), is_own));
    const bool has_own = own > Pages{};
    const Pages unplaced = Residency::tally_of(process).unplaced +
                           (line.state == Line::State::unplaced ? Pages{} : own);
    if (has_own && (slots_.is_full(job) || is_small(unplaced, job))) {
      if (own == Pages{line.pages}) {
        residency_.set_unplaced(*id);
        continue;
      }
      for_each_run(line.range(), process.pages.entries(line.range()), is_own,
                   [&](PageRange run) { residency_.set_unplaced(residency_.split(*id, run)); });
      residency_.return_victim(*id);
    } else if (has_own || task.pages + Pages{line.pages} > most || !slots_.lets_borrower_go(job)) {
      residency_.return_victim(*id);
      return !has_own || !task.lines.empty();
    } else {
      add_line(process, task, *id);
    }
  }
  return true;
}

void EvictorLink::add_line(Process& process, Task& task, LineId id) {
  const Line& line = residency_[id];
  if (process.uses_huge_pages(process.job.sections[line.section].share))
    process.channel()->task.recycle = 1;
  task.lines.push_back(id);
  task.pages += Pages{line.pages};
  const auto is_its = [&](const PageEntry& entry) { return entry.local() && entry.line() == id; };
  for_each_run(line.range(), process.pages.entries(line.range()), is_its, [&](PageRange run) {
    if (task.runs.empty() || !may_join(task.runs.back(), run)) return task.runs.push_back(run);
    task.runs.back().end = run.end;
  });
}

bool EvictorLink::has_result(const Process& process) {
  return process.fence.has_task() && process.channel()->task.state.load() == Stage::done;
}

bool EvictorLink::commit(Process& process) {
  const Task& task = task_of(process);
  process.fence.on_evictor_heard();
  huge_pages_.unload(process, true);
  if (task.kind == Kind::survey) {
    adopt_surveyed(process, task);
  } else {
    // Nothing was set aside for a task that an earlier daemon posted. If the nodes are full, the
    // store honours the offer that it made then, and keeps in its buffer what finds no place.
    const Priority priority = process.job.priority;
    const bool awaits_slots =
        task.lines.empty() && store_.free_slots(priority) < task.slots && !store_.full(priority);
    if (awaits_slots || store_.free_buffers(priority) < task.pages) return false;
    write_back_.commit(process, task.runs, task.pages);
  }
  // First, or the next daemon could commit it again after the events that follow.
  // If only this store is made, inherit() mends the record.
  process.channel()->task.state.store(Stage::idle);
  order_stores();
  end_task(process);
  return true;
}

void EvictorLink::adopt_surveyed(Process& process, const Task& task) {
  // If not, the evictor may have looked at mappings that the tables do not show yet.
  const bool is_quiet = !process.fence.is_behind() && process.fence.check_quiet().ok();
  std::span<const std::byte> presence = process.channel()->outbox;
  const auto is_present = [](std::byte flags) {
    return (flags & shim::Task::kPresent) != std::byte{};
  };
  const auto is_missing = [](std::byte flags) { return flags == shim::Task::kSurelyMissing; };
  AwayPages* away = AwayPages::of(process);
  const auto add_away = [&](PageRange missing) { away->add(missing); };
  const auto adopt = [&](PageRange present) {
    for_each_run(present, process.pages.entries(present), std::mem_fn(&PageEntry::absent),
                 [&](PageRange run) { residency_.adopt(process, run); });
  };
  for (const PageRange run : task.runs) {
    for_each_piece(run, kChunkPages, [&](PageRange part) {
      if (!is_quiet) return process.survey.add(part);
      for_each_run(part, presence.first(part.size().count), is_present, adopt);
      if (away != nullptr)
        for_each_run(part, presence.first(part.size().count), is_missing, add_away);
      presence = presence.subspan(part.size().count);
    });
  }
}

void EvictorLink::end_task(Process& process) {
  Task& task = process.state<State>().task;
  std::for_each(task.lines.rbegin(), task.lines.rend(),
                [&](LineId id) { residency_.return_victim(id); });
  slots_.end_promise(std::exchange(task.slots, {}));
  task.pages = {};
  task.runs.clear();
  task.lines.clear();
  process.mirror.edit()->has_task = false;
  process.fence.set_inherited_victims(false);
  update_bill(process);
}

void EvictorLink::abandon(Process& process) {
  const Task& task = task_of(process);
  if (task.kind == Kind::survey) {
    for (const PageRange run : task.runs) process.survey.add(run);
  }
  huge_pages_.unload(process, false);
  end_task(process);
}

bool EvictorLink::tend(Process& process, SlotBudget::Need& need) {
  EventFence& fence = process.fence;
  const Task& task = task_of(process);
  // A task inherited at a restart needs slots, though nothing counts against a budget yet.
  const bool is_in_need = needs_slots(process) || task.slots > Pages{};
  if (is_in_need) need.priority = std::max(need.priority, std::optional(process.job.priority));
  if (fence.has_task() && !has_result(process) && now_ - task.since > kPatience) {
    fence.on_evictor_late(now_);
    // The evictor may itself be in a fault, which waits for the task if it is on a local page.
    if (revoke(process.channel()->task)) abandon(process);
  }
  if (fence.late_since()) need.tied_up += task.slots;
  if (fence.may_evict()) {
    residency_.retry_stuck(process);
  } else {
    // So that it holds up no other process.
    residency_.write_off(process, task.lines);
    huge_pages_.write_off(process);
  }
  return is_in_need;
}

void EvictorLink::on_nudge(Process& process) {
  if (!process.fence.has_task()) process.fence.on_evictor_heard();
  process.activate();
}

void EvictorLink::on_disconnect(Process& process) {
  process.fence.on_evictor_heard();
  // It has probably ended; the next check finds out.
  process.fence.interrupt();
  process.activate();
}

void EvictorLink::inherit(Process& process) {
  const bool has_begun = process.channel() != nullptr && !revoke(process.channel()->task);
  process.mirror.edit()->has_task = has_begun;
  if (!has_begun) return;
  const shim::Task& posted = process.channel()->task;
  Task& task = process.state<State>().task;
  task.since = now_;
  task.kind = posted.kind == Kind::survey ? Kind::survey : Kind::exchange;
  const std::size_t count = task.kind == Kind::survey ? 0 : posted.run_count;
  for (const PageRange run : std::span(posted.runs).first(std::min(count, posted.runs.size()))) {
    if (run.empty() || run != first_chunk_of(run.within(kUserSpace))) break;
    if (task.pages + run.size() > Pages{shim::kTaskPages}) break;
    task.runs.push_back(run);
    task.pages += run.size();
  }
  promise_slots(process.job, task);
  process.fence.set_inherited_victims(!task.runs.empty());
}

}  // namespace far
