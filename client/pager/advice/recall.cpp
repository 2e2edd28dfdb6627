#include "client/pager/advice/recall.h"

#include <set>

#include "base/log.h"
#include "base/text.h"
#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using Margin = Headroom::Margin;

constexpr Duration kReviewPeriod = 40ms;
constexpr Duration kTimeToAttach = 200ms;
constexpr Duration kPause = 50ms;
/// Pages that no node can give must not be asked for in a tight loop.
constexpr Duration kPauseWithoutProgress = 2s;

struct RecallState {
  Instant next_check;
  /// When a walk was last in the queue, and what there was to do as it began.
  Instant last_walk;
  Pages left_then;
};

/// A page's slot is freed by the walk after the one that fetched it, and evictions that were under
/// way still finish. So this walks again until no slot is left.
void queue_walk(Process& process, Instant now) {
  auto& state = process.state<RecallState>();
  const Pages left = process.pages.slots() + process.pages.remote();
  if (WorkQueue::size(process, WorkQueue::Action::recall) > 0) state.last_walk = now;
  const Duration pause = left == state.left_then ? kPauseWithoutProgress : kPause;
  if (left == Pages{} || (state.left_then > Pages{} && now < state.last_walk + pause)) return;
  state.last_walk = now;
  state.left_then = left;
  WorkQueue::add(process, WorkQueue::Action::recall, kUserSpace);
}

void stop_fetching(Process& process) {
  WorkQueue::cancel(process, WorkQueue::Action::prefetch);
  WorkQueue::cancel(process, WorkQueue::Action::recall);
  process.state<RecallState>().left_then = {};
}

/// The kernel keeps these marks when the userfaultfd closes. Returns whether all are in place.
bool poison_far_pages(Process& process) {
  bool is_done = process.fence.may_serve() && !process.fence.has_parked();
  process.pages.for_each_slot(kUserSpace, [&](PageNumber page, const PageEntry&) {
    is_done = is_done && process.fence.poison(page).code != EAGAIN;
  });
  return is_done;
}

}  // namespace

void Recall::ask(const Job& job) const {
  for (Process* process : processes_.of(job)) Headroom::ask(*process);
}

bool Recall::has_answers(const Job& job) const {
  return std::ranges::all_of(processes_.of(job), Headroom::has_answered);
}

void Recall::start(Job& job) const {
  if (job.record.recalled) return;
  const Headroom room = Headroom::measure(processes_.of(job), available_, Margin::to_start);
  if (room.shortage) throw Error("{}", *room.shortage);
  job.recall(room.ceiling);
}

void Recall::on_ended(Job& job) const {
  residency_.reshape(job);
  for (Process* process : processes_.of(job)) {
    stop_fetching(*process);
    process->activate();
  }
}

void Recall::review() {
  if (now_ < next_review_) return;
  next_review_ = now_ + kReviewPeriod;
  for (const Process* process : processes_.all()) Headroom::publish_heap_size(*process);
  find_unheld_children();
  for (Job* job : jobs_.all()) {
    if (!job->record.recalled) continue;
    const Headroom room = Headroom::measure(processes_.of(*job), available_, Margin::to_go_on);
    if (!room.shortage) {
      job->recall(room.ceiling);
      ask(*job);
      continue;
    }
    job->end_recall(fmt::format("memory ran short, so its recall ended and it is back at {}: {}",
                                format_size(to_bytes(job->budget())), *room.shortage));
    on_ended(*job);
    log::warning("{}: {}", job->label, job->recall_failure());
  }
}

// Where a program may have no io_uring, its holder closes with it. If fard and the keeper then
// died, its children would read zeros.
void Recall::find_unheld_children() const {
  const std::vector<Process*> dependents = processes_.all([](const Process& any) {
    return !any.fence.is_coming_home() && !any.record.holder_is_mapped && !any.record.has_channel &&
           any.record.holder_identity != 0;
  });
  if (dependents.empty()) return;
  std::set<std::uint64_t> held;
  for (const Process* process : processes_.all()) {
    if (process->record.has_own_gate) held.insert(process->record.holder_identity);
  }
  for (Process* child : dependents) {
    if (held.contains(child->record.holder_identity)) continue;
    // A child of libc's fork starts its own evictor meanwhile.
    Instant& due = child->state<RecallState>().next_check;
    if (due == Instant{}) due = now_ + kTimeToAttach;
    if (now_ < due) continue;
    child->fence.set_coming_home(true);
    child->activate();
  }
}

void Recall::tend(Process& process) const {
  const bool has_evictor = process.channel() != nullptr && process.record.has_channel;
  const bool is_alone = has_evictor ? tend_crash(process) : tend_unheld(process);
  // A page that came during a core dump could miss the file, and lose its slot too.
  const bool is_dumping = has_evictor && process.fence.is_coming_home() && !is_alone;
  if (!is_dumping && (is_alone || process.job.record.recalled)) return queue_walk(process, now_);
  if (process.fence.is_coming_home()) WorkQueue::cancel(process, WorkQueue::Action::recall);
}

bool Recall::tend_unheld(Process& child) const {
  if (!child.fence.is_coming_home() || child.pages.slots() == Pages{}) return false;
  Instant& next_check = child.state<RecallState>().next_check;
  if (now_ < next_check) return next_check != kNever;
  const Headroom room = Headroom::measure(std::array{&child}, available_, Margin::to_start);
  next_check = now_ + kReviewPeriod;
  if (!room.shortage) return true;
  stop_fetching(child);
  if (!poison_far_pages(child)) return false;
  next_check = kNever;
  log::error(
      "{}: a raw fork's child gets SIGBUS at its next far page. It has outlived its ancestors, may "
      "not use io_uring to keep those pages safe, and cannot have them back: {}",
      child.job.label, *room.shortage);
  return false;
}

bool Recall::tend_crash(Process& process) const {
  using State = shim::CrashNote::State;
  shim::CrashNote& note = process.channel()->crash;
  const bool crashes = note.state.load(std::memory_order_acquire) != State::none;
  const bool is_new = !process.fence.is_coming_home();
  if (!crashes && is_new) return false;
  process.fence.set_coming_home(crashes);
  Instant& next_check = process.state<RecallState>().next_check;
  if (!crashes) {
    // It has started an evictor late.
    next_check = {};
    stop_fetching(process);
  }
  if (note.state != State::fetch) return false;
  note.remote_pages = process.pages.remote().count;
  note.keeps_pages = keeps_cores_ ? 1 : 0;
  if (process.pages.remote() == Pages{}) {
    if (!process.fence.has_task() && !process.fence.is_behind()) note.state = State::whole;
    return false;
  }
  if (now_ < next_check) return true;
  next_check = now_ + kReviewPeriod;
  const Headroom room = Headroom::measure(std::array{&process}, available_,
                                          is_new ? Margin::to_start : Margin::to_go_on);
  if (!room.shortage) return Headroom::ask(process), true;
  stop_fetching(process);
  note.refusal.assign(*room.shortage);
  note.state = State::partial;
  return false;
}

bool Recall::is_home(const Process& process) {
  const bool evicts =
      Residency::has_victims(process) || EvictorLink::task_of(process).pages > Pages{};
  // One that has yet to come back after a restart may bring a task with it.
  return process.space && process.pages.slots() == Pages{} &&
         !(evicts && process.fence.may_evict());
}

}  // namespace far
