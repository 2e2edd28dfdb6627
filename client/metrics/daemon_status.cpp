#include "client/metrics/daemon_status.h"

#include "client/metrics/host_metrics.h"

namespace far {
namespace {

/// The answers that come in time.
template <typename Answer, typename Question>
std::vector<Answer> ask_all(std::deque<Worker>& workers, std::vector<Inquiry<Answer>>& inquiries,
                            Question question) {
  std::vector<std::shared_future<Answer>> awaited;
  for (std::size_t number = 0; number < workers.size(); ++number) {
    awaited.push_back(inquiries[number].ask([&] { return workers[number].call(question); }));
  }
  const Instant deadline = Clock::now() + Inquiry<Answer>::kPatience;
  std::vector<Answer> answers;
  for (const std::shared_future<Answer>& answer : awaited) {
    if (answer.wait_until(deadline) == std::future_status::ready) answers.push_back(answer.get());
  }
  return answers;
}

}  // namespace

void DaemonStatus::collect(Metrics& metrics) {
  const std::vector<WorkerSnapshot> answers =
      ask_all(workers_, snapshots_, [](Worker::Parts& parts) {
        WorkerSnapshot snapshot = take_snapshot(parts.pager.roster(), *parts.store);
        count_remote_by_section(parts.pager.roster(), snapshot);
        return snapshot;
      });
  const bool complete = answers.size() == workers_.size();
  metrics.add({"far_info", "fard's version"}, {{"version", FAR_VERSION}}, 1);
  metrics.add({"far_healthy", "Whether every worker answers"}, {}, complete ? 1 : 0);
  metrics.add({"far_host_budget_bytes", "What jobs with no budget and no cgroup limit share"}, {},
              host_budget_);
  add_job_metrics(metrics, answers);
  // A sum that lacked a worker would look like a counter's reset.
  if (complete) add_host_metrics(metrics, answers);
}

std::vector<DaemonStatus::Problem> DaemonStatus::ask_about_nodes() {
  return ask_all(workers_, node_problems_,
                 [](Worker::Parts& parts) { return parts.store->why_no_node(); });
}

DaemonStatus::Problem DaemonStatus::why_incomplete(std::size_t answers) const {
  if (answers == workers_.size()) return {};
  return fmt::format("{} of {} workers did not answer", workers_.size() - answers, workers_.size());
}

std::optional<std::string> DaemonStatus::why_unhealthy() {
  return why_incomplete(ask_about_nodes().size());
}

std::optional<std::string> DaemonStatus::why_unready() {
  const std::vector<Problem> problems = ask_about_nodes();
  for (const Problem& problem : problems) {
    if (problem) return "no memory node answers: " + *problem;
  }
  return why_incomplete(problems.size());
}

}  // namespace far
