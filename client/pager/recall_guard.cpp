#include "client/pager/recall_guard.h"

#include <set>

#include "base/log.h"
#include "base/text.h"
#include "client/pager/room.h"

namespace far {
namespace {

constexpr Duration kReviewPeriod = std::chrono::milliseconds(40);
constexpr Duration kTimeToAttach = std::chrono::milliseconds(200);

/// The kernel keeps these marks when the userfaultfd closes. Returns whether all are in place.
bool poison_far_pages(Process& process) {
  if (!process.space || process.is_behind() || process.record.unchecked) return false;
  bool is_done = !process.has_displaced;
  process.pages.for_each(kUserSpace, [&](PageRange part, std::span<PageEntry> entries) {
    for (PageNumber page = part.first; is_done && page < part.end; ++page) {
      if (entries[(page - part.first).count].slot == Slot::none) continue;
      is_done = process.space->poison(page).code != EAGAIN;
    }
  });
  return is_done;
}

}  // namespace

std::vector<Process*> RecallGuard::processes_of(const Job& job) const {
  std::vector<Process*> found;
  for (const auto& process : roster_.processes()) {
    if (process && &process->job == &job) found.push_back(process.get());
  }
  return found;
}

void RecallGuard::ask(const Job& job) const {
  for (Process* process : processes_of(job)) ask_for_room(*process);
}

bool RecallGuard::has_answers(const Job& job) const {
  return std::ranges::all_of(processes_of(job),
                             [](const Process* process) { return has_told_room(*process); });
}

void RecallGuard::start(Job& job) const {
  if (job.record.recalled) return;
  const Room room = Room::measure(context_, processes_of(job), Room::Margin::to_start);
  if (room.shortage) throw Error("{}", *room.shortage);
  job.recall();
  job.ceiling = room.ceiling;
  job.recall_failure.clear();
}

void RecallGuard::on_ended(Job& job) const {
  job.ceiling = Room{}.ceiling;
  job.recall_failure.clear();
  for (Section& section : job.sections) context_.residency.reshape(section, context_.now);
  for (Process* process : processes_of(job)) {
    process->sweep = {};
    process->wishes.clear();
    context_.activate(*process);
  }
}

void RecallGuard::review() {
  if (context_.now < next_review_) return;
  next_review_ = context_.now + kReviewPeriod;
  for (const auto& process : roster_.processes()) {
    if (process) publish_heap_size(*process);
  }
  find_unheld_children();
  for (const auto& [index, job] : roster_.jobs()) {
    if (!job->record.recalled) continue;
    const Room room = Room::measure(context_, processes_of(*job), Room::Margin::to_go_on);
    job->ceiling = room.ceiling;
    room.shortage ? give_budget_back(*job, *room.shortage) : ask(*job);
  }
}

// Where a program may have no io_uring, its holder closes with it. If fard and the keeper then
// died, its children would read zeros.
void RecallGuard::find_unheld_children() const {
  const auto depends_on_ancestor = [](const auto& process) {
    return process && !process->homing && !process->record.holder_is_mapped &&
           !process->record.has_channel && process->record.holder_identity != 0;
  };
  if (std::ranges::none_of(roster_.processes(), depends_on_ancestor)) return;
  std::set<std::uint64_t> held;
  for (const auto& process : roster_.processes()) {
    if (process && process->record.has_own_gate) held.insert(process->record.holder_identity);
  }
  for (const auto& process : roster_.processes()) {
    if (!depends_on_ancestor(process) || held.contains(process->record.holder_identity)) continue;
    // A child of libc's fork starts its own evictor meanwhile.
    Instant& due = process->next_room_check;
    if (due == Instant{}) due = context_.now + kTimeToAttach;
    if (context_.now < due) continue;
    process->homing = true;
    context_.activate(*process);
  }
}

bool RecallGuard::tend_unheld(Process& child) const {
  if (child.slots == Pages{} || child.next_room_check == Instant::max()) return false;
  if (context_.now < child.next_room_check) return true;
  child.next_room_check = context_.now + kReviewPeriod;
  const Room room = Room::measure(context_, std::array{&child}, Room::Margin::to_start);
  if (!room.shortage) return true;
  child.wishes.clear();
  child.sweep = {};
  if (!poison_far_pages(child)) return false;
  child.next_room_check = Instant::max();
  log::error(
      "job \"{}\" ({}): a raw fork's child gets SIGBUS at its next far page. It has outlived its "
      "ancestors, may not use io_uring to keep those pages safe, and cannot have them back: {}",
      child.job.name, child.job.command, *room.shortage);
  return false;
}

void RecallGuard::give_budget_back(Job& job, const std::string& shortage) const {
  job.record.recalled = false;
  job.resize(to_bytes(job.budget));
  on_ended(job);
  job.recall_failure = fmt::format("memory ran short, so its recall ended and it is back at {}: {}",
                                   format_size(to_bytes(job.budget)), shortage);
  log::warning("job \"{}\" ({}): {}", job.name, job.command, job.recall_failure);
}

bool RecallGuard::tend(Process& process) const {
  using State = shim::CrashNote::State;
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return process.homing && tend_unheld(process);
  shim::CrashNote& note = channel->crash;
  if (note.state.load(std::memory_order_acquire) == State::none) {
    // It may have started an evictor late.
    if (std::exchange(process.homing, false)) process.next_room_check = {};
    return false;
  }
  const bool is_new = !std::exchange(process.homing, true);
  if (note.state != State::fetch) return false;
  note.remote_pages = process.remote.count;
  note.keeps_pages = context_.sharing.keep_cores > Duration{} ? 1 : 0;
  if (process.remote == Pages{}) {
    if (!process.task_posted && !process.is_behind()) note.state = State::whole;
    return false;
  }
  if (context_.now < process.next_room_check) return true;
  process.next_room_check = context_.now + kReviewPeriod;
  const Room room = Room::measure(context_, std::array{&process},
                                  is_new ? Room::Margin::to_start : Room::Margin::to_go_on);
  if (!room.shortage) {
    ask_for_room(process);
    return true;
  }
  process.wishes.clear();
  process.sweep = {};
  note.refusal.assign(*room.shortage);
  note.state = State::partial;
  return false;
}

}  // namespace far
