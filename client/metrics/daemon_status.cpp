#include "client/metrics/daemon_status.h"

#include "client/metrics/host_metrics.h"
#include "client/metrics/section_census.h"

namespace far {
namespace {

/// The answers that come in time, by worker.
template <typename Answer, typename Question>
std::map<std::size_t, Answer> ask_all(std::deque<Worker>& workers,
                                      std::vector<SharedQuery<Answer>>& queries,
                                      Question question) {
  std::vector<std::shared_future<Answer>> awaited;
  for (std::size_t number = 0; number < workers.size(); ++number) {
    awaited.push_back(queries[number].ask([&] { return workers[number].call(question); }));
  }
  const Instant deadline = Clock::now() + SharedQuery<Answer>::kTimeout;
  std::map<std::size_t, Answer> answers;
  for (std::size_t number = 0; number < workers.size(); ++number) {
    if (awaited[number].wait_until(deadline) != std::future_status::ready) continue;
    answers.emplace(number, awaited[number].get());
  }
  return answers;
}

/// Those that SavedFigures keeps.
void subtract(SectionCounters& from, const SectionCounters& earlier) {
  from.faults -= earlier.faults;
  from.remote_faults -= earlier.remote_faults;
  from.fetched -= earlier.fetched;
  from.prefetched -= earlier.prefetched;
  from.written -= earlier.written;
  from.evicted -= earlier.evicted;
  from.stall -= earlier.stall;
  from.runahead_pages -= earlier.runahead_pages;
  from.runahead_runs -= earlier.runahead_runs;
  from.runahead_time -= earlier.runahead_time;
  from.line_fetched -= earlier.line_fetched;
  from.merged -= earlier.merged;
  from.offloaded -= earlier.offloaded;
  from.offload_failures -= earlier.offload_failures;
}

/// For a job, or for the sum of those that have ended.
template <typename From, typename Earlier>
void subtract_totals(From& from, const Earlier& earlier) {
  subtract(from.counters, earlier.counters);
  from.lost -= earlier.lost;
}

/// Takes from `now` what the worker's jobs had counted under earlier daemons, as `at_start` shows.
/// Only part of that survives a restart, and Prometheus reads a counter that falls, but not to
/// zero, as having counted all of its new value again.
void count_since_start(const WorkerSnapshot& at_start, WorkerSnapshot& now) {
  std::map<std::uint32_t, JobSnapshot*> open;
  for (JobSnapshot& job : now.jobs) open[job.id] = &job;
  subtract_totals(now.ended, at_start.ended);
  for (const JobSnapshot& earlier : at_start.jobs) {
    const auto found = open.find(earlier.id);
    if (found == open.end()) {
      subtract_totals(now.ended, earlier);
      continue;
    }
    JobSnapshot& job = *found->second;
    subtract_totals(job, earlier);
    for (std::size_t at = 0; at < std::min(job.sections.size(), earlier.sections.size()); ++at) {
      subtract(job.sections[at].counters, earlier.sections[at].counters);
    }
  }
}

}  // namespace

DaemonStatus::DaemonStatus(Workers& workers, const PodNames& pod_names, Bytes host_budget)
    : workers_(workers.shared),
      with_tenants_(workers),
      pod_names_(pod_names),
      host_budget_(host_budget),
      snapshots_(workers_.size()),
      node_problems_(workers_.size()) {
  for (Worker& worker : workers_) at_start_.push_back(worker.call(snapshot_of).get());
}

std::vector<WorkerSnapshot> DaemonStatus::take_snapshots() {
  std::vector<WorkerSnapshot> snapshots;
  for (auto& [number, snapshot] : ask_all(workers_, snapshots_, snapshot_of)) {
    count_since_start(at_start_[number], snapshot);
    count_remote_by_section(workers_[number], snapshot);
    snapshots.push_back(std::move(snapshot));
  }
  return snapshots;
}

void DaemonStatus::collect(Metrics& metrics) {
  const std::vector<WorkerSnapshot> answers = take_snapshots();
  const bool complete = answers.size() == workers_.size();
  metrics.add({"far_info", "fard's version"}, {{"version", FAR_VERSION}}, 1);
  metrics.add({"far_healthy", "Whether every worker answers"}, {}, complete ? 1 : 0);
  metrics.add({"far_host_budget_bytes", "What jobs with no budget and no cgroup limit share"}, {},
              host_budget_);
  std::vector<WorkerSnapshot> with_tenants = tenant_snapshots(with_tenants_);
  with_tenants.insert(with_tenants.end(), answers.begin(), answers.end());
  add_job_metrics(metrics, with_tenants, pod_names_);
  // A sum that lacked a worker would look like a counter's reset.
  if (complete) add_host_metrics(metrics, answers);
}

std::map<std::size_t, DaemonStatus::Problem> DaemonStatus::ask_about_nodes() {
  return ask_all(workers_, node_problems_, [](Worker::Parts& parts) -> Problem {
    if (const auto why = parts.store->why_no_node()) return "no memory node answers: " + *why;
    const std::string why = parts.store->status().why_no_room;
    return why.empty() ? Problem{} : "no memory node can take a page: " + why;
  });
}

DaemonStatus::Problem DaemonStatus::why_incomplete(std::size_t answers) const {
  if (answers == workers_.size()) return {};
  return fmt::format("{} of {} workers did not answer", workers_.size() - answers, workers_.size());
}

std::optional<std::string> DaemonStatus::why_unhealthy() {
  return why_incomplete(ask_about_nodes().size());
}

std::optional<std::string> DaemonStatus::why_unready() {
  const auto problems = ask_about_nodes();
  for (const auto& [number, problem] : problems) {
    if (problem) return problem;
  }
  return why_incomplete(problems.size());
}

}  // namespace far
