#include <algorithm>

#include "tests/store/simulated_cluster.h"

namespace far::testing {

void SimulatedMovers::post(Mover mover, Chore& chore) {
  ++unfinished_;
  at(mover).chores.push_back(&chore);
}

void SimulatedMovers::call(Mover mover, const std::function<void()>& action) {
  while (!at(mover).chores.empty()) run_next(at(mover));
  action();
}

void SimulatedMovers::run_next(Thread& thread) {
  Chore& chore = *thread.chores.front();
  thread.chores.pop_front();
  if (chore.run()) report(chore);
}

void SimulatedMovers::poll() {
  for (Thread& thread : movers_) {
    if (cluster_.pick(3) != 0) continue;
    while (!thread.chores.empty() && cluster_.pick(8) != 0) run_next(thread);
    if (thread.sockets != nullptr) thread.sockets->poll();
  }
  while (!reports_.empty() && cluster_.pick(8) != 0) {
    Chore& chore = *reports_.front();
    reports_.pop_front();
    --unfinished_;
    chore.finish();
  }
}

bool SimulatedMovers::prepare_to_sleep() {
  // Whatever would wake a real mover, such as a broken link, shows only in its poll.
  for (const Thread& thread : movers_) {
    while (thread.sockets != nullptr && thread.sockets->poll()) continue;
  }
  return reports_.empty() &&
         std::ranges::all_of(movers_, [](const Thread& thread) { return thread.chores.empty(); });
}

void SimulatedMovers::forget_chores() {
  for (Thread& thread : movers_) thread.chores.clear();
}

}  // namespace far::testing
