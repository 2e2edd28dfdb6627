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
/// A static program grows unchecked until a look finds it, so one comes early if the machine grows.
constexpr Duration kGlancePeriod = 10ms;
constexpr Bytes kNotableGrowth = mib(8);
constexpr Duration kSilenceOfAbsence = 1500ms;

Duration processor_time() { return std::chrono::microseconds(std::clock()); }

}  // namespace

JobWatch::JobWatch(JobConnection& job, Bytes min_heap, std::optional<std::string> obstacle)
    : job_(job), min_heap_(min_heap), obstacle_(std::move(obstacle)), static_programs_(min_heap) {
  check_nodes();
  start_ = Clock::now();
  earliest_look_ = next_look_ = start_ + kShortestLookPeriod;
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
  shim::AskHealth ask{.peak_resident = survey_.peak_resident(),
                      .peak_shared = survey_.peak_shared(),
                      .peak_file = survey_.peak_file()};
  ask.never_attached.assign(survey_.finding());
  return ask;
}

Duration JobWatch::timeout() const {
  const Instant now = Clock::now();
  return std::min({next_look_, next_question_, std::max(earliest_look_, now + kGlancePeriod)}) -
         now;
}

bool JobWatch::has_machine_grown() {
  const Bytes anonymous = anonymous_memory();
  least_anonymous_ = std::min(least_anonymous_, anonymous);
  return anonymous > least_anonymous_ + kNotableGrowth;
}

void JobWatch::look(Instant now) {
  const Duration before = processor_time();
  std::vector<ProcessFacts> family;
  for (const pid_t pid : descendants_of(root_)) family.push_back(ProcessFacts::of(pid));
  survey_.look(family, large(), job_.health().processes);
  least_anonymous_ = anonymous_memory();
  const Duration by_age =
      std::clamp((now - start_) / kLooksPerAge, kShortestLookPeriod, kQuestionPeriod);
  const Duration by_cost = (processor_time() - before) * kRestPerWork;
  earliest_look_ = now + std::clamp(by_cost, kShortestLookPeriod, kLongestLookPeriod);
  next_look_ = std::max(earliest_look_, now + by_age);
  static_programs_.tend(family);
}

void JobWatch::tend(pid_t root) {
  root_ = root;
  const Instant now = Clock::now();
  if (now >= next_look_ || (now >= earliest_look_ && has_machine_grown())) look(now);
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
