#include "client/metrics/host_metrics.h"

#include "client/api/control.h"
#include "client/metrics/node_metrics.h"

namespace far {
namespace {

using Labels = Metrics::Labels;

constexpr std::size_t kMostJobs = 64;
constexpr std::size_t kMostSections = 256;

auto adder(Metrics& metrics, const Labels& labels = {}) {
  return [&metrics, labels](std::string_view name, std::string_view help, auto value) {
    metrics.add({name, help}, labels, value);
  };
}

void add_section(Metrics& metrics, const Labels& labels, const SectionSnapshot& section) {
  const auto add = adder(metrics, labels);
  const SectionCounters& counters = section.counters;
  add("far_section_local_bytes", "Heap in local memory", section.local);
  add("far_section_remote_bytes", "Heap that is only on the nodes", section.remote);
  add("far_section_budget_bytes", "Its size, or what the unsized sections share", section.limit);
  add("far_section_faults_total", "Page faults, first touches included", counters.faults);
  add("far_section_stall_seconds_total", "Time that faults waited", counters.stall);
  add("far_section_fetched_bytes_total", "Read from the nodes", counters.fetched_bytes());
  add("far_section_line_fetched_bytes_total", "Read as short lines", counters.line_fetched);
  add("far_section_line_cache_bytes", "Local memory that caches short lines", section.line_caches);
  add("far_section_merged_bytes_total", "Read and written again, to take in scattered writes",
      counters.merged);
  add("far_section_offloaded_bytes_total", "Read by loops that ran on the nodes",
      counters.offloaded);
  add("far_section_offload_failures_total", "Runs on a node that the program had to repeat",
      counters.offload_failures);
  add("far_section_prefetched_bytes_total", "Read before a fault asked", counters.prefetched);
  add("far_section_prefetch_used_bytes_total", "Prefetched, and then seen in use",
      counters.prefetch_used);
  add("far_section_runahead_pages_total", "Fetched because runahead asked",
      counters.runahead_pages.count);
  add("far_section_runahead_runs_total", "Runs ahead of a waiting thread", counters.runahead_runs);
  add("far_section_runahead_seconds_total", "Time that runahead interpreted",
      counters.runahead_time);
  add("far_section_written_bytes_total", "Written to the nodes", counters.written_bytes());
  add("far_section_write_avoided_bytes_total", "Evicted unchanged or zero, and so not written",
      counters.evicted - counters.written);
  metrics.add_histogram({"far_section_miss_seconds", "How long faults waited for a node"}, labels,
                        Latencies::kBounds, counters.misses.counts, counters.misses.sum);
}

void add_job(Metrics& metrics, const JobSnapshot& job, const PodName& pod) {
  // A named job has no id here, so that its next run continues the same series. But pods can have
  // the same user and name.
  const bool has_id = job.name.empty() || job.pod != Pod::host;
  // Even an empty label keeps Prometheus from putting fard's own pod in its place.
  const Labels labels{{"user", std::to_string(job.user)},
                      {"name", job.name.empty() ? job.command : job.name},
                      {"id", has_id ? api::format_job_id(job.id) : ""},
                      {"namespace", pod.space},
                      {"pod", pod.name}};
  const auto add = adder(metrics, labels);
  add("far_job_budget_bytes", "The job's budget", job.budget);
  add("far_job_peak_resident_bytes", "The most memory of its processes, as the kernel counts it",
      job.peak_resident);
  add("far_job_local_bytes", "Heap in local memory", job.local);
  add("far_job_remote_bytes", "Heap that is only on the nodes", job.remote);
  add("far_job_processes", "Processes that are attached", job.processes);
  add("far_job_lost_pages_total", "Pages that could not be fetched", job.lost.count);
  Labels longer = labels;
  longer.emplace_back("command", job.command);
  metrics.add({"far_job_info", "The command that opened the job"}, longer, 1);
  for (std::size_t concern = 0; concern < job.concerns.size(); ++concern) {
    longer.back() = {"cause", std::string(shim::kConcernNames[concern])};
    metrics.add({"far_job_warning", "Whether the job has been warned of this"}, longer,
                job.concerns[concern] ? 1 : 0);
  }
  for (const SectionSnapshot& section : job.sections) {
    longer.back() = {"section", section.name};
    add_section(metrics, longer, section);
  }
}

}  // namespace

void add_job_metrics(Metrics& metrics, const std::vector<WorkerSnapshot>& workers,
                     const PodNames& pods) {
  std::vector<const JobSnapshot*> jobs;
  for (const WorkerSnapshot& worker : workers) {
    for (const JobSnapshot& job : worker.jobs) jobs.push_back(&job);
  }
  std::ranges::stable_sort(jobs, std::greater{},
                           [](const JobSnapshot* job) { return job->local + job->remote; });
  std::size_t shown = 0;
  std::size_t sections = 0;
  for (const JobSnapshot* job : jobs) {
    sections += job->sections.size();
    if (shown == kMostJobs || sections > kMostSections) break;
    add_job(metrics, *job, pods.find(job->pod));
    ++shown;
  }
  metrics.add({"far_jobs_omitted", "Jobs that are left out of the series by job"}, {},
              jobs.size() - shown);
}

void add_host_metrics(Metrics& metrics, const std::vector<WorkerSnapshot>& workers) {
  JobSnapshot all;
  std::size_t jobs = 0;
  for (const WorkerSnapshot& worker : workers) {
    jobs += worker.jobs.size();
    all.counters += worker.ended.counters;
    all.lost += worker.ended.lost;
    for (const JobSnapshot& job : worker.jobs) {
      all.counters += job.counters;
      all.lost += job.lost;
      all.local += job.local;
      all.remote += job.remote;
      all.processes += job.processes;
    }
  }
  const auto add = adder(metrics);
  add("far_jobs", "Jobs that are open", jobs);
  add("far_processes", "Processes that are attached", all.processes);
  add("far_local_bytes", "Heap in local memory", all.local);
  add("far_remote_bytes", "Heap that is only on the nodes", all.remote);
  add("far_faults_total", "Page faults, first touches included", all.counters.faults);
  add("far_stall_seconds_total", "Time that faults waited", all.counters.stall);
  add("far_lost_pages_total", "Pages that could not be fetched", all.lost.count);
  metrics.add_histogram({"far_miss_seconds", "How long faults waited for a node"}, {},
                        Latencies::kBounds, all.counters.misses.counts, all.counters.misses.sum);
  add_store_metrics(metrics, merged_store_status(workers));
}

}  // namespace far
