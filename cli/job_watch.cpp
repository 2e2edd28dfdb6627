#include "cli/job_watch.h"

#include <ctime>
#include <thread>

#include "base/error.h"
#include "base/log.h"

namespace far::cli {
namespace {

using namespace std::chrono_literals;
using shim::Concern;
using Nodes = shim::Health::Nodes;

constexpr Duration kConnectLimit = 5s;
constexpr Duration kQuestionPeriod = 250ms;
/// A young job may be a short one, so it is looked at more often.
constexpr Duration kShortestLookPeriod = 5ms;
constexpr Duration kLongestLookPeriod = 1s;
constexpr int kLooksPerAge = 100;
/// Looking should take no more than one part in so many of a core.
constexpr int kRestPerWork = 50;
constexpr Duration kSilenceOfAbsence = 1500ms;

Duration processor_time() { return std::chrono::microseconds(std::clock()); }

}  // namespace

JobWatch::JobWatch(JobConnection& job, Bytes min_heap, std::optional<std::string> obstacle)
    : job_(job), min_heap_(min_heap), obstacle_(std::move(obstacle)) {
  check_nodes();
  start_ = Clock::now();
  next_look_ = start_ + kShortestLookPeriod;
}

void JobWatch::check_nodes() {
  const Instant deadline = Clock::now() + kConnectLimit;
  const shim::Health& health = job_.health();
  for (;; std::this_thread::sleep_for(20ms)) {
    job_.await_health({.about_nodes = 1});
    if (health.nodes != Nodes::connecting || Clock::now() > deadline) break;
  }
  const std::string_view problems = health.node_problems.view();
  if (health.nodes != Nodes::some_up) {
    throw Error("no memory node answers: {}; check --memnode, and that far-memnode runs there",
                problems);
  }
  if (!problems.empty()) log::warning("{}; the job starts with the other nodes", problems);
}

Bytes JobWatch::large() const {
  return min_heap_ + std::clamp(job_.health().local / 4, mib(16), mib(256));
}

shim::AskHealth JobWatch::question() const {
  shim::AskHealth ask{.peak_resident = survey_.peak_resident()};
  ask.never_attached.assign(survey_.finding());
  return ask;
}

void JobWatch::tend(pid_t root) {
  root_ = root;
  const Instant now = Clock::now();
  if (now >= next_look_) {
    const Duration before = processor_time();
    survey_.look(root, large(), job_.health().processes);
    const Duration by_age =
        std::clamp((now - start_) / kLooksPerAge, kShortestLookPeriod, kQuestionPeriod);
    const Duration by_cost = (processor_time() - before) * kRestPerWork;
    next_look_ = now + std::clamp(by_cost, by_age, kLongestLookPeriod);
  }
  if (now >= next_question_) {
    next_question_ = now + kQuestionPeriod;
    job_.ask_health(question());
  }
  print_news();
}

void JobWatch::conclude(const MemorySurvey::Totals& totals) {
  job_.await_health(question());
  survey_.conclude(totals, large(), job_.health().processes, obstacle_);
  catch_up();
}

void JobWatch::catch_up() {
  job_.await_health(question());
  print_news();
}

void JobWatch::print_news() {
  const auto print = [&](Concern concern, std::string_view text) {
    if (printed_.raise(concern, text)) log::warning("{}", text);
  };
  print(Concern::never_attached, survey_.finding());
  for (const Concern concern :
       {Concern::never_attached, Concern::no_room, Concern::over_budget, Concern::waiting}) {
    print(concern, job_.health().concerns[concern]);
  }
}

bool JobWatch::has_failed() const {
  return !printed_[Concern::never_attached].empty() || !printed_[Concern::over_budget].empty() ||
         !printed_[Concern::no_room].empty();
}

bool JobWatch::is_blocked() const {
  if (job_.silence() < kSilenceOfAbsence) return job_.health().blocked != 0;
  return std::ranges::any_of(descendants_of(root_), runs_evictor);
}

}  // namespace far::cli
