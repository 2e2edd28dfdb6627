#include "client/pager/task_runner.h"

#include "client/pager/hint_reader.h"
#include "client/pager/limits.h"

namespace far {
namespace {

using Kind = shim::Task::Kind;
using State = shim::Task::State;

constexpr Duration kPatience = std::chrono::milliseconds(100);

/// Takes a task back, unless the evictor has started it.
bool revoke(shim::Task& task) {
  State expected = State::posted;
  return task.state.compare_exchange_strong(expected, State::idle) || expected == State::idle;
}

}  // namespace

void TaskRunner::post(Process& process) {
  if (process.task_posted || process.interrupted || !process.evicts()) return;
  if (!process.unknowns.empty()) survey_.settle(process);
  PostedTask& task = process.task;
  settle_bill(context_, process);
  if (!meets_table_limit(process.job) && survey_.prepare(process)) {
    task.kind = Kind::survey;
  } else if (eviction_.prepare(process)) {
    task.kind = Kind::exchange;
  } else {
    return;
  }
  task.since = context_.now;
  process.task_posted = true;
  settle_bill(context_, process);

  shim::Task& posted = process.channel()->task;
  posted.kind = task.kind;
  posted.run_count = static_cast<std::uint32_t>(task.runs.size());
  posted.install_count = static_cast<std::uint32_t>(task.installs.size());
  std::ranges::copy(task.runs, posted.runs.begin());
  // If the process dies during the task, these tell which pages its core file lacks.
  posted.outcomes.fill(shim::Outcome::untried);
  posted.last_move = {};
  posted.state.store(State::posted);
  process.space->nudge();
}

void TaskRunner::collect(Process& process) {
  std::atomic<State>& state = process.channel()->task.state;
  if (state.load() != State::done) return;
  process.late_since.reset();
  // Under pressure tasks follow one another, and few discards would be taken in between.
  if (!process.is_behind()) take_hints(context_, process);
  outdate_discards(process);
  if (!(process.task.kind == Kind::survey ? survey_.commit(process) : eviction_.commit(process))) {
    return;
  }
  state.store(State::idle);
  clear(process);
}

void TaskRunner::tend(Process& process) {
  if (process.task_posted && context_.now - process.task.since > kPatience &&
      process.channel()->task.state.load() != State::done) {
    if (!process.late_since) process.late_since = context_.now;
    // The evictor may itself be in a fault, which nobody reads while a task is posted.
    if (revoke(process.channel()->task)) abandon(process);
  }
  if (process.evicts()) {
    eviction_.retry_stuck(process);
  } else {
    eviction_.write_off(process);
  }
}

void TaskRunner::inherit(Process& process) {
  shim::Task& posted = process.channel()->task;
  if (revoke(posted)) return;
  process.task_posted = true;
  process.task.since = context_.now;
  process.task.kind = posted.kind == Kind::survey ? Kind::survey : Kind::exchange;
  if (process.task.kind == Kind::exchange) eviction_.inherit(process);
}

void TaskRunner::abandon(Process& process) {
  if (process.task.kind == Kind::survey) {
    Survey::abandon(process);
  } else {
    eviction_.abandon(process);
  }
  clear(process);
}

void TaskRunner::forget(Process& process) { eviction_.forget(process); }

void TaskRunner::clear(Process& process) {
  process.task_posted = false;
  process.task.pages = {};
  process.task.runs.clear();
  process.task.lines.clear();
  process.task.installs.clear();
}

}  // namespace far
