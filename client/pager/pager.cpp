#include "client/pager/pager.h"

#include "client/pager/advice/hints.h"
#include "client/pager/evict/footprint.h"
#include "client/pager/rows/cache_sizes.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBusyTick = 20ms;
constexpr Duration kIdleTick = 200ms;
constexpr std::size_t kFewTransfers = 4;

struct JobTurn {
  bool is_in_round = false;
};

bool has_work(const Process& process) {
  return process.space &&
         (EventReader::has_work(process) || ForkCheck::has_work(process) ||
          Faults::has_work(process) || Installer::has_work(process) ||
          EvictorLink::has_work(process) || WorkQueue::has_work(process) ||
          Runahead::has_work(process) || RowServer::has_work(process) || has_hints(process));
}

}  // namespace

bool Pager::poll(Instant now) {
  now_ = now;
  if (now >= next_tick_) tick();
  // First, so that pages which have arrived go in at once.
  progressed_ = poll_store();
  const Instant next_sample = sampling_.advance();
  begin_round();
  deadline_ =
      std::min({next_sample, for_each_active(&Pager::serve), for_each_active(&Pager::work_ahead),
                cores_.advance(), merger_.advance(), send_requests(), choose_victims(),
                for_each_active(&Pager::finish_turn), scheduler_.deal(now), end_round()});
  if (progressed_ || !processes_.active().empty())
    next_tick_ = std::min(next_tick_, now + kBusyTick);
  return progressed_;
}

bool Pager::prepare_to_sleep() {
  return std::ranges::all_of(processes_.active(),
                             [](Process* process) { return RowServer::stop_watching(*process); });
}

bool Pager::poll_store() {
  const std::size_t count = store_.poll(now_, results_);
  for (const FetchResult result : std::span(results_).first(count)) {
    if (!rows_.on_fetched(result) && !merger_.on_fetched(result) && !cores_.on_fetched(result))
      fetcher_.on_fetched(result);
  }
  return installer_.take_news() || count > 0;
}

void Pager::begin_round() {
  for (const Process* process : processes_.active()) {
    if (std::exchange(process->job.state<JobTurn>().is_in_round, true)) continue;
    active_jobs_.push_back(&process->job);
    for (Share& share : process->job.shares) share.begin_round();
  }
}

Instant Pager::for_each_active(Instant (Pager::*step)(Process&)) {
  Instant due = kNever;
  // By index, since a step may add to the list.
  for (std::size_t index = 0; index < processes_.active().size(); ++index) {
    Process& process = *processes_.active()[index];
    if (process.space) due = std::min(due, (this->*step)(process));
  }
  return due;
}

Instant Pager::serve(Process& process) {
  const EventFence& fence = process.fence;
  progressed_ |= installer_.install(process);
  if (EvictorLink::has_result(process)) {
    // Under pressure tasks follow one another, and few discards would be taken in between.
    if (!fence.is_behind()) take_hints(process);
    outdate_discards(process);
    progressed_ |= evictors_.commit(process);
  }
  progressed_ |= events_.catch_up(process);
  Instant due = events_.recheck(process);
  if (process.job.quota.has_overdrawn_tables()) return due;
  due = std::min(due, forks_.check(process));
  if (!fence.may_serve()) return due;

  if (!fence.late_since() && (Faults::has_work(process) || fence.has_task())) {
    scheduler_.note_busy(process.job.seat, now_);
  }
  take_hints(process);
  const RowServer::Outcome rows = rows_.serve(process);
  if (rows.has_scattered) outdate_discards(process);
  progressed_ |= rows.progressed;
  progressed_ |= faults_.serve(process);
  progressed_ |= installer_.install(process);
  installer_.post_copies(process);
  return has_hints(process) ? now_ : due;
}

Instant Pager::work_ahead(Process& process) {
  recall_.tend(process);
  return std::min({forks_.open_gate(process), queue_.advance(process), runahead_.advance(process)});
}

Instant Pager::send_requests() {
  if ((processes_.active().empty() && !cores_.is_reading() && !merger_.is_busy()) || !poll_store())
    return kNever;
  progressed_ = true;
  return now_;
}

Instant Pager::choose_victims() {
  using enum Residency::Batches;
  const auto batches = is_host_busy_ || transfers_.in_use() > kFewTransfers ? large : small;
  Instant due = kNever;
  for (Job* job : active_jobs_) {
    job->state<JobTurn>().is_in_round = false;
    if (job->record.follows) job->note_range();
    const Pages room_before = job->room();
    // A tick, since its processes may be idle by then.
    next_tick_ = std::min(next_tick_, residency_.choose_victims(*job, batches));
    due = std::min(due, phases_.advance(*job));
    cache_sizes::enforce_limits(*job, processes_);
    if (job->room() > room_before) due = now_;
  }
  active_jobs_.clear();
  return due;
}

Instant Pager::finish_turn(Process& process) {
  // By this the next daemon knows an old copy of the patches.
  if (process.job.has_short_lines() && process.channel() != nullptr &&
      process.channel()->age_of_patches != store_.age()) {
    process.channel()->age_of_patches = store_.age();
  }
  return std::min(
      {events_.publish(process), installer_.next_deadline(process), evictors_.advance(process)});
}

Instant Pager::end_round() {
  const std::size_t before = processes_.count();
  for (std::size_t index = processes_.active().size(); index-- > 0;) {
    Process& process = *processes_.active()[index];
    if (process.fence.has_ended() && process.fence.may_be_dropped()) drop(process);
  }
  processes_.retire(std::not_fn(has_work));
  // The process that is served first gets the room that came free, so they take turns.
  const bool take_turns = processes_.active().size() > 1 && progressed_;
  if (take_turns) processes_.rotate_active();
  return take_turns || processes_.count() < before ? now_ : kNever;
}

void Pager::tick() {
  next_tick_ = processes_.count() == 0 ? kNever : now_ + kIdleTick;
  fetcher_.release_stale();
  recall_.review();
  SlotBudget::Need need{.priority = merger_.need()};
  for (Process* process : processes_.all()) {
    if (!process->space) continue;
    Job& job = process->job;
    // An exit or an exec raises no event, and a raw fork's child has no socket to close.
    if (!process->space->connected()) process->fence.reopen();
    if (evictors_.tend(*process, need) && slots_.is_full(job)) cores_.yield_to(job);
    slots_.note_shortage(job, *process);
    cache_sizes::enforce_limits(job, processes_);
    cache_sizes::give_way(*process);
    sample_footprint(*process);
    publish_figures(*process);
    runahead_.tend(*process);
    if (process->fence.may_evict() && !process->survey.empty()) next_tick_ = now_ + kBusyTick;
    process->activate();
  }
  slots_.set_need(need);
  processes_.save_the_rest(now_);
}

}  // namespace far
