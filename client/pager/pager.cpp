#include "client/pager/pager.h"

#include "base/log.h"
#include "client/pager/child_check.h"
#include "client/pager/footprint.h"
#include "client/pager/hint_reader.h"
#include "client/pager/hint_runner.h"
#include "client/pager/limits.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBusyTick = 20ms;
constexpr Duration kIdleTick = 200ms;
/// The kernel does not say when the thread behind an event has run, so that must be polled.
constexpr Duration kInterruptedRetry = 30us;
constexpr Duration kDisplacedRetry = 500us;
constexpr Pages kSlotsAhead = to_pages(mib(24));

bool holds_promise(const PostedTask& task) {
  return task.kind == shim::Task::Kind::exchange && task.pages > Pages{};
}

bool has_work(const Process& process) {
  const shim::Channel* channel = process.channel();
  return (channel != nullptr && channel->asked != channel->answered) || process.readable ||
         process.is_behind() || process.interrupted || process.has_displaced ||
         process.record.unchecked || process.fork_waits || process.task_posted ||
         !process.waiting.empty() || !process.wishes.empty() || !process.arrived.empty() ||
         !process.huge_arrived.empty() || process.sweep.cursor || !process.hints.empty() ||
         has_hints(process) || (process.evicts() && !process.victims.empty());
}

void note_lack_of_room(const Context& context, Job& job) {
  if (job.record.recalled || job.resident() <= job.budget || !context.nodes_full(job)) return;
  job.symptoms.lacked_room = true;
}

bool is_paging(const Job& job) { return std::ranges::any_of(job.shares, &Share::nearly_full); }

}  // namespace

Pager::Pager(Tables& tables, PageStore& store, Roster::TokenSource tokens, const Sharing& sharing,
             KernelHabits habits)
    : context_(tables, store, sharing),
      roster_(context_, std::move(tokens)),
      installer_(context_),
      prefetches_(context_, installer_),
      faults_(context_, installer_, prefetches_),
      tasks_(context_, installer_),
      layout_(context_, installer_),
      events_(context_, roster_, layout_, races_, habits) {
  roster_.recover();
  store.add_memory(context_.transfers.memory());
}

void Pager::replay_journals(const EventReader::KeptByNumber& kept, Instant now) {
  context_.now = now;
  // A replayed fork adds a process, which has no journal of its own.
  for (ProcessId id = 1; id <= roster_.processes().size(); ++id) {
    if (Process* process = roster_.find(id)) events_.replay(*process, kept);
  }
}

Process& Pager::attach(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page) {
  Process& process = roster_.add_process(job, std::move(space), identity_page);
  roster_.save(process);
  settle_bill(context_, process);
  context_.activate(process);
  next_tick_ = {};
  return process;
}

void Pager::resume(Process& process, std::unique_ptr<AddressSpace> space) {
  process.space = std::move(space);
  process.space->report_as(process);
  if (const shim::Channel* channel = process.channel()) {
    if (channel->age_of_tables > process.mirror.age()) {
      log::error(
          "job \"{}\" ({}): the state directory holds an old copy of a process's tables, so its "
          "far pages raise SIGBUS",
          process.job.name, process.job.command);
      process.mirror.edit()->tables_lost = true;
      layout_.give_up_on(process);
    }
    tasks_.inherit(process);
  }
  outdate_discards(process);
  process.pages.for_each(kUserSpace, [&](PageRange part, std::span<PageEntry>) {
    process.unknowns.doubtful.add(part);
  });
  for (const Region& region : process.regions.within(kUserSpace)) {
    if (region.range.size() <= to_pages(gib(16))) process.unknowns.doubtful.add(region.range);
  }
  // Faults that the last daemon read are raised again.
  process.space->wake(kOrdinaryAddresses);
  process.readable = true;
  context_.activate(process);
  next_tick_ = {};
}

void Pager::drop(Process& process) {
  note_lack_of_room(context_, process.job);
  sample_footprint(process);
  cores_.on_exit(process);
  if (process.task_posted) tasks_.abandon(process);
  layout_.drop_all(process);
  tasks_.forget(process);
  std::erase(context_.active, &process);
  roster_.remove_process(process);
}

void Pager::drop_ended(const Job* only) {
  for (ProcessId id = 1; id <= roster_.processes().size(); ++id) {
    Process* process = roster_.find(id);
    if (process == nullptr || !process->space || process->is_behind()) continue;
    if (only != nullptr && &process->job != only) continue;
    if (process->space->check_quiet().code == ESRCH) drop(*process);
  }
}

void Pager::set_budget(Job& job, Bytes size) {
  job.set_budget(size);
  recall_guard_.on_ended(job);
  next_tick_ = deadline_ = {};
}

void Pager::recall(Job& job) {
  recall_guard_.start(job);
  next_tick_ = deadline_ = {};
}

void Pager::probe(const Job& job, const shim::AskTrace::Probe& probe) {
  Process* process = roster_.find(static_cast<ProcessId>(probe.process));
  if (process == nullptr || &process->job != &job || !kUserSpace.contains(probe.page)) return;
  if (process->evicts()) send_away_now(context_, *process, PageRange::of(probe.page, Pages{1}));
}

std::set<const Job*> Pager::waiting_jobs() {
  std::set<const Job*> jobs;
  for (const Process* process : context_.active) {
    if (!process->waiting.empty()) jobs.insert(&process->job);
  }
  for (TransferId id = 0; id < context_.transfers.count(); ++id) {
    const Transfer& transfer = context_.transfers[id];
    if (transfer.state == Transfer::State::free || transfer.process == nullptr) continue;
    if (transfer.waiters > 0) jobs.insert(&transfer.process->job);
  }
  return jobs;
}

void Pager::on_readable(ProcessId id) {
  Process* process = roster_.find(id);
  if (process == nullptr || !process->space) return;
  process->readable = true;
  context_.activate(*process);
}

void Pager::on_fork_at_gate(ProcessId id) {
  Process* process = roster_.find(id);
  if (process == nullptr || !process->space) return;
  process->fork_waits = true;
  context_.activate(*process);
}

void Pager::on_nudge(ProcessId id) {
  Process* process = roster_.find(id);
  if (process == nullptr || !process->space) return;
  if (!process->task_posted) process->late_since.reset();
  context_.activate(*process);
}

void Pager::on_disconnect(ProcessId id) {
  Process* process = roster_.find(id);
  if (process == nullptr || !process->space) return;
  process->late_since.reset();
  // It has probably ended; the next check finds out.
  process->interrupted = true;
  context_.activate(*process);
  next_tick_ = std::min(next_tick_, context_.now + 1ms);
}

bool Pager::poll(Instant now) {
  context_.now = now;
  progressed_ = false;
  if (now >= next_tick_) tick();
  deadline_ = next_tick_;

  // Once before, so that pages which have arrived go in at once; once after, to send requests.
  poll_store();
  for (Process* process : context_.active) {
    if (std::exchange(process->job.active, true)) continue;
    active_jobs_.push_back(&process->job);
    for (Share& share : process->job.shares) share.wanted = {}, share.faults_wait = false;
  }
  // NOLINTNEXTLINE(modernize-loop-convert): a fork adds to the list.
  for (std::size_t index = 0; index < context_.active.size(); ++index)
    pump(*context_.active[index]);
  for (Process* process : context_.active) {
    if (process->fork_waits) tend_gate(*process);
    const bool comes_home = recall_guard_.tend(*process) || process->job.record.recalled;
    if (comes_home && recall_.advance(*process)) deadline_ = now;
    if (!process->wishes.empty()) prefetches_.start_wishes(*process);
    if (HintRunner(context_, installer_).advance(*process, chosen_)) deadline_ = now;
  }
  const bool was_active = !context_.active.empty() || cores_.is_reading();
  deadline_ = std::min(deadline_, cores_.advance());
  if (was_active && poll_store()) deadline_ = now;
  post_tasks();
  deadline_ = std::min(deadline_, context_.scheduler.deal(now));
  retire_idle();
  if (progressed_ || !context_.active.empty()) next_tick_ = std::min(next_tick_, now + kBusyTick);
  deadline_ = std::min(deadline_, next_tick_);
  return progressed_;
}

bool Pager::poll_store() {
  const std::size_t count = context_.store.poll(context_.now, results_);
  for (const FetchResult result : std::span(results_).first(count)) {
    if (!cores_.on_fetched(result)) installer_.on_fetched(result);
  }
  progressed_ = progressed_ || count > 0;
  return count > 0;
}

void Pager::pump(Process& process) {
  if (!process.space) return;
  if (!process.arrived.empty() && !process.interrupted && !process.is_behind()) {
    const std::size_t arrived = process.arrived.size();
    installer_.install_arrived(process);
    progressed_ = progressed_ || process.arrived.size() < arrived;
  }
  if (process.task_posted) {
    tasks_.collect(process);
    progressed_ = progressed_ || !process.task_posted;
  }
  if (!process.task_posted) {
    progressed_ = events_.catch_up(process) || progressed_;
    // No page may move while the tables are behind an event that has been read.
    if (process.is_behind()) return;
    // A request that an event held back may have no further event to bring the pager here.
    if (process.interrupted) deadline_ = std::min(deadline_, context_.now + kInterruptedRetry);
    if (process.readable && progressed_) deadline_ = context_.now;
  }
  if (!process.record.changes.empty()) process.interrupted = true;
  if (process.interrupted || process.has_displaced) check_quiet(process);
  if (process.gone || !process.record.changes.empty() || has_overdrawn_tables(process.job)) return;
  // Even its token waits, so that the shim can tell when the check is over.
  if (process.record.unchecked && !check_child(process)) return;
  if (!process.late_since && (!process.waiting.empty() || process.task_posted)) {
    context_.scheduler.note_busy(process.job.seat, context_.now);
  }
  take_hints(context_, process);
  if (has_hints(process)) deadline_ = context_.now;
  const std::size_t pending = process.waiting.size() + process.arrived.size();
  faults_.serve_waiting(process);
  if (!process.interrupted) installer_.install_arrived(process);
  progressed_ = progressed_ || process.waiting.size() + process.arrived.size() < pending;

  if (shim::Channel* channel = process.channel()) {
    if (process.interrupted || !process.task_posted) {
      channel->congested.store(process.interrupted ? 1 : 0, std::memory_order_relaxed);
    }
  }
}

void Pager::check_quiet(Process& process) {
  const Status status = process.space->check_quiet();
  process.gone = status.code == ESRCH;
  if (!status.ok()) return;
  if (process.has_displaced && !process.task_posted) layout_.drop_displaced(process);
  if (!process.record.changes.empty()) {
    if (process.task_posted || !races_.settle(process)) return;
    // A request may have waited for this.
    deadline_ = context_.now;
  }
  process.interrupted = false;
}

bool Pager::check_child(Process& child) {
  const ChildCheck::Outcome outcome = ChildCheck(layout_, roster_, child).advance();
  if (outcome == ChildCheck::Outcome::more_to_do) deadline_ = context_.now;
  return outcome == ChildCheck::Outcome::done;
}

void Pager::tend_gate(Process& parent) {
  // A fork reaches the gate after its event was read, so its child is known unless that is pending.
  const std::vector<Process*> unborn = unborn_children_of(parent, roster_);
  const auto is_unchecked = [](const Process* child) { return child->record.unchecked; };
  if (parent.is_behind() || std::ranges::any_of(unborn, is_unchecked)) return;
  Result<bool> passed = parent.space->let_fork_pass(unborn);
  if (!passed.ok()) return;
  parent.fork_waits = *passed;
  if (*passed) deadline_ = context_.now;
}

void Pager::post_tasks() {
  for (Job* job : active_jobs_) {
    job->active = false;
    if (job->record.follows) job->note_range();
    const auto room = [&] {
      Pages total;
      for (const Share& share : job->shares)
        total += share.room() + Pages{share.exhausted ? 1U : 0U};
      return total;
    };
    const Pages room_before = room();
    if (context_.residency.choose_victims(*job, context_.now, chosen_)) {
      next_tick_ = std::min(next_tick_, context_.now + kDisplacedRetry);
    }
    if (job->plan && conductor_.advance(*job, chosen_)) deadline_ = context_.now;
    if (room() > room_before) deadline_ = context_.now;
    if (slots_wanted_for_ < Priority{job->priority} && (is_paging(*job) || !chosen_.empty())) {
      want_slots_for(Priority{job->priority});
      deadline_ = context_.now;
    }
  }
  active_jobs_.clear();
  for (Process* process : chosen_) context_.activate(*process);
  chosen_.clear();
  for (Process* process : context_.active) {
    if (process->space && !process->gone && !process->is_behind()) tasks_.post(*process);
  }
}

void Pager::want_slots_for(std::optional<Priority> highest) {
  slots_wanted_for_ = highest;
  context_.store.want_free_slots(highest ? kSlotsAhead + slots_tied_up_ : Pages{},
                                 highest.value_or(Priority{}));
}

void Pager::retire_idle() {
  for (std::size_t index = context_.active.size(); index-- > 0;) {
    Process& process = *context_.active[index];
    settle_bill(context_, process);
    if (shim::Channel* channel = process.channel();
        channel != nullptr && channel->age_of_tables != process.mirror.age()) {
      channel->age_of_tables.store(process.mirror.age(), std::memory_order_relaxed);
    }
    if (process.gone && !process.is_behind()) {
      drop(process);
      deadline_ = context_.now;
    } else if (!process.space || !has_work(process)) {
      process.active = false;
      context_.active.erase(context_.active.begin() + static_cast<std::ptrdiff_t>(index));
    } else if (process.interrupted && !process.late_since) {
      deadline_ = std::min(deadline_, context_.now + kInterruptedRetry);
    }
  }
  // The process that is served first gets the room that came free, so they take turns.
  if (context_.active.size() > 1 && progressed_) {
    std::rotate(context_.active.begin(), context_.active.begin() + 1, context_.active.end());
    deadline_ = context_.now;
  }
}

void Pager::tick() {
  next_tick_ = roster_.process_count() == 0 ? Instant::max() : context_.now + kIdleTick;
  installer_.release_stale();
  recall_guard_.review();
  std::optional<Priority> highest;
  Pages tied_up;
  const auto needs_slots = [&](const Job& job) {
    highest = std::max(highest, std::optional(Priority{job.priority}));
    cores_.yield_to(job);
  };
  for (const auto& process : roster_.processes()) {
    // A task inherited at a restart needs slots, though nothing counts against a budget yet.
    if (process && holds_promise(process->task)) needs_slots(process->job);
    if (!process || !process->space) continue;
    const bool job_pages = is_paging(process->job);
    if (job_pages || (process->evicts() && !process->victims.empty())) needs_slots(process->job);
    // An exit or an exec raises no event, and a raw fork's child has no socket to close.
    if (!process->space->connected()) process->gone = process->space->check_quiet().code == ESRCH;
    if (shim::Channel* channel = process->channel()) {
      channel->paging.store(job_pages ? 1 : 0, std::memory_order_relaxed);
    }
    if (context_.slots_allowed(process->job) < kChunkPages && job_pages) {
      report_limit(process->job, Resource::remote_pages);
    }
    note_lack_of_room(context_, process->job);
    sample_footprint(*process);
    publish_figures(*process);
    tasks_.tend(*process);
    if (process->late_since && holds_promise(process->task)) tied_up += process->task.pages;
    if (process->evicts() && !process->unknowns.empty()) next_tick_ = context_.now + kBusyTick;
    context_.activate(*process);
  }
  // A late evictor may never finish, so what was set aside for it must not count as free.
  if (std::exchange(slots_tied_up_, tied_up) != tied_up || slots_wanted_for_ != highest) {
    want_slots_for(highest);
  }
  roster_.save_the_rest();
}

}  // namespace far
