#include "client/pager/recall_guard.h"

#include "base/log.h"
#include "base/text.h"
#include "client/pager/room.h"

namespace far {
namespace {

constexpr Duration kReviewPeriod = std::chrono::milliseconds(40);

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
  for (const auto& [index, job] : roster_.jobs()) {
    if (!job->record.recalled) continue;
    const Room room = Room::measure(context_, processes_of(*job), Room::Margin::to_go_on);
    job->ceiling = room.ceiling;
    room.shortage ? give_budget_back(*job, *room.shortage) : ask(*job);
  }
}

void RecallGuard::give_budget_back(Job& job, const std::string& shortage) const {
  job.record.recalled = false;
  job.resize(to_bytes(job.budget));
  on_ended(job);
  job.recall_failure = fmt::format("memory ran short, so its recall ended and it is back at {}: {}",
                                   format_size(to_bytes(job.budget)), shortage);
  log::warning("job \"{}\" ({}): {}", job.name, job.command, job.recall_failure);
}

bool RecallGuard::tend_crash(Process& process) const {
  using State = shim::CrashNote::State;
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return false;
  shim::CrashNote& note = channel->crash;
  if (note.state.load(std::memory_order_acquire) == State::none) return false;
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
