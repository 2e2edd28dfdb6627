#include "client/pager/pager.h"

#include "client/pager/advice/hints.h"
#include "client/pager/evict/footprint.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBusyTick = 20ms;
constexpr Duration kIdleTick = 200ms;

struct JobTurn {
  bool is_in_round = false;
};

bool has_work(const Process& process) {
  return process.space &&
         (EventReader::has_work(process) || ForkCheck::has_work(process) ||
          Faults::has_work(process) || Installer::has_work(process) ||
          EvictorLink::has_work(process) || WorkQueue::has_work(process) || has_hints(process));
}

bool needs_slots(const Process& process) {
  return process.job.is_paging() || (process.fence.may_evict() && Residency::has_victims(process));
}

}  // namespace

bool Pager::poll(Instant now) {
  now_ = now;
  if (now >= next_tick_) tick();
  // First, so that pages which have arrived go in at once.
  progressed_ = poll_store();
  begin_round();
  deadline_ = std::min({for_each_active(&Pager::serve), for_each_active(&Pager::work_ahead),
                        cores_.advance(), send_requests(), choose_victims(),
                        for_each_active(&Pager::post_task), scheduler_.deal(now), end_round()});
  if (progressed_ || !processes_.active().empty())
    next_tick_ = std::min(next_tick_, now + kBusyTick);
  return progressed_;
}

bool Pager::poll_store() {
  const std::size_t count = store_.poll(now_, results_);
  for (const FetchResult result : std::span(results_).first(count)) {
    if (!cores_.on_fetched(result)) fetcher_.on_fetched(result);
  }
  return count > 0;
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
  Instant due = events_.settle(process);
  if (process.job.quota.has_overdrawn_tables()) return due;
  due = std::min(due, forks_.check(process));
  if (!fence.may_serve()) return due;

  if (!fence.late_since() && (Faults::has_work(process) || fence.has_task())) {
    scheduler_.note_busy(process.job.seat, now_);
  }
  take_hints(process);
  progressed_ |= faults_.serve(process);
  progressed_ |= installer_.install(process);
  // The shim then pauses before it raises its next event, so that pages can go in.
  if (process.channel() != nullptr && (fence.is_interrupted() || !fence.has_task())) {
    process.channel()->congested.store(fence.is_interrupted() ? 1 : 0, std::memory_order_relaxed);
  }
  return has_hints(process) ? now_ : due;
}

Instant Pager::work_ahead(Process& process) {
  recall_.tend(process);
  return std::min({forks_.open_gate(process), queue_.advance(process)});
}

Instant Pager::send_requests() {
  if ((processes_.active().empty() && !cores_.is_reading()) || !poll_store()) return kNever;
  progressed_ = true;
  return now_;
}

Instant Pager::choose_victims() {
  Instant due = kNever;
  for (Job* job : active_jobs_) {
    job->state<JobTurn>().is_in_round = false;
    if (job->record.follows) job->note_range();
    due = std::min({due, residency_.choose_victims(*job), phases_.advance(*job)});
  }
  active_jobs_.clear();
  return due;
}

Instant Pager::post_task(Process& process) {
  const bool asked_for_slots = needs_slots(process) && slots_.add_need(process.job);
  evictors_.post(process);
  EvictorLink::settle_bill(process);
  // The shim tells the next daemon, which can then know an old copy of the tables.
  if (shim::Channel* channel = process.channel();
      channel != nullptr && channel->age_of_tables != process.mirror.age()) {
    channel->age_of_tables.store(process.mirror.age(), std::memory_order_relaxed);
  }
  const bool waits_for_event = process.fence.is_interrupted() && !process.fence.late_since();
  return asked_for_slots ? now_ : waits_for_event ? now_ + EventFence::kRetry : kNever;
}

Instant Pager::end_round() {
  const std::size_t before = processes_.count();
  for (std::size_t index = processes_.active().size(); index-- > 0;) {
    Process& process = *processes_.active()[index];
    if (process.fence.has_ended() && !process.fence.is_behind()) drop(process);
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
  SlotBudget::Need need;
  for (Process* process : processes_.all()) {
    if (!process->space) continue;
    Job& job = process->job;
    const EvictorLink::Task& task = EvictorLink::task_of(*process);
    // A task inherited at a restart needs slots, though nothing counts against a budget yet.
    if (needs_slots(*process) || task.pages > Pages{}) {
      need.priority = std::max(need.priority, std::optional(job.priority));
      if (slots_.is_full(job)) cores_.yield_to(job);
    }
    // An exit or an exec raises no event, and a raw fork's child has no socket to close.
    if (!process->space->connected()) process->fence.reopen();
    if (shim::Channel* channel = process->channel()) {
      channel->paging.store(job.is_paging() ? 1 : 0, std::memory_order_relaxed);
    }
    if (job.is_paging() && job.quota.slots_left() < kChunkPages)
      job.quota.report(Resource::remote_pages);
    note_lack_of_room(job);
    sample_footprint(*process);
    publish_figures(*process);
    evictors_.tend(*process);
    if (process->fence.late_since()) need.tied_up += task.pages;
    if (process->fence.may_evict() && !process->survey.empty()) next_tick_ = now_ + kBusyTick;
    process->activate();
  }
  slots_.set_need(need);
  processes_.save_the_rest(now_);
}

void Pager::note_lack_of_room(Job& job) const {
  if (!job.record.recalled && job.resident() > job.budget() && slots_.is_full(job)) {
    job.symptoms.lacked_room = true;
  }
}

}  // namespace far
