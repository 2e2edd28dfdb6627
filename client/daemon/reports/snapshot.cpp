#include "client/daemon/reports/snapshot.h"

#include "client/pager/lines/short_line_cache.h"

#include <map>

#include "base/text.h"

namespace far {
namespace {

struct Cause {
  const char* words;
  Bytes StaysLocal::*size;
};

constexpr std::array kCauses{
    Cause{"in shared mappings", &StaysLocal::shared}, Cause{"in file mappings", &StaysLocal::file},
    Cause{"locked", &StaysLocal::locked}, Cause{"pinned", &StaysLocal::pinned},
    Cause{"read-only or executable", &StaysLocal::read_only}};

std::vector<std::string> warnings_of(const Job& job) {
  std::vector<std::string> warnings;
  for (const auto& text : job.record.concerns.texts) {
    if (text.size > 0) warnings.emplace_back(text.view());
  }
  const StaysLocal& worst = footprint_of(job).worst;
  if (worst.total() > footprint_of(job).worst_process_size / 4) {
    std::string causes;
    for (const Cause& cause : kCauses) {
      if (worst.*cause.size < worst.total() / 10) continue;
      causes += fmt::format("{}{} is {}", causes.empty() ? "" : ", ",
                            format_size(worst.*cause.size), cause.words);
    }
    warnings.push_back(fmt::format("over a quarter of a process of {} has to stay local: {}",
                                   format_size(footprint_of(job).worst_process_size), causes));
  }
  if (!job.recall_failure().empty()) warnings.push_back(job.recall_failure());
  if (job.lost() > Pages{}) {
    warnings.push_back(fmt::format("{} of memory could not be fetched, and raised SIGBUS",
                                   format_size(to_bytes(job.lost()))));
  }
  for (std::size_t number = 0; number < Limits::kCount; ++number) {
    const std::string& report = job.quota.report_on(static_cast<Resource>(number));
    if (!report.empty()) warnings.push_back(report);
  }
  if (PhaseRunner::tracker_of(job).has_given_up()) {
    warnings.emplace_back(
        "the program does not follow the phases of its config, so they were dropped; run far tune "
        "again");
  }
  return warnings;
}

struct PageCounts {
  Pages remote;
  Pages held_up;
  bool all_home = true;
};

JobSnapshot copy_of(const Job& job, PageCounts away) {
  JobSnapshot copy{.id = job.record.id,
                   .user = job.user,
                   .pod = job.pod,
                   .name = job.name,
                   .command = job.command,
                   .budget = job.budget(),
                   .is_automatic = job.record.follows,
                   .max_stall = job.record.hello.max_stall,
                   .local = job.used(),
                   .peak = job.peak(),
                   .peak_resident = job.record.peak_resident,
                   .remote = away.remote,
                   .lost = job.lost(),
                   .reserved = job.record.reserved,
                   .recalled = job.record.recalled,
                   .home = job.record.recalled && away.all_home,
                   .recall_failure = job.recall_failure(),
                   .held_up = away.held_up,
                   .processes = job.processes(),
                   .processes_ever = job.processes_ever(),
                   .phase_changes = PhaseRunner::tracker_of(job).changes(),
                   .stays_local_peak = footprint_of(job).peak,
                   .warnings = warnings_of(job)};
  std::ranges::transform(job.record.concerns.texts, copy.concerns.begin(),
                         [](const auto& text) { return text.size > 0; });
  copy.counters = job.counters();
  for (const Section& section : job.sections) {
    copy.sections.push_back(
        {.name = section.config.name,
         .line = section.config.line_size(),
         .line_ways = section.config.short_lines ? ways_of(*section.config.short_lines) : 0,
         .line_caches = section.line_caches,
         .sized = section.config.size.has_value(),
         .limit = section.config.size.value_or(std::min(section.share.whole(), job.budget())),
         .local = section.local(),
         .unmatched = section.config.match && !section.has_matched(),
         .counters = section.counters});
  }
  return copy;
}

std::map<const Job*, PageCounts> counts_by_job(const Pager& pager) {
  std::map<const Job*, PageCounts> jobs;
  for (const Process* process : pager.processes().all()) {
    PageCounts& job = jobs[&process->job];
    job.remote += process->pages.remote();
    if (process->fence.late_since()) job.held_up += EvictorLink::task_of(*process).pages;
    job.all_home = job.all_home && Recall::is_home(*process);
  }
  return jobs;
}

/// A drain is done only when every worker's is.
DrainState merged(DrainState one, DrainState other) {
  if (one == other) return one;
  const bool refused = one == DrainState::refused || other == DrainState::refused;
  return refused ? DrainState::refused : DrainState::moving;
}

void merge(NodeStatus& total, const NodeStatus& part) {
  if (total.health == NodeHealth::up || part.health == NodeHealth::down) total.health = part.health;
  if (total.problem.empty()) total.problem = part.problem;
  if (total.transport.empty()) total.transport = part.transport;
  if (!part.transport.empty() && part.transport != total.transport) total.transport = "rdma+tcp";
  total.drain = merged(total.drain, part.drain);
  total.free = std::min(total.free, part.free);
  total.leased += part.leased;
  total.used += part.used;
  total.read += part.read;
  total.written += part.written;
  total.link_failures += part.link_failures;
  total.bad_pages += part.bad_pages;
}

}  // namespace

JobSnapshot take_snapshot(const Job& job, const Pager& pager) {
  return copy_of(job, counts_by_job(pager)[&job]);
}

WorkerSnapshot take_snapshot(const Pager& pager, const NodeStore& store) {
  WorkerSnapshot snapshot{.store = store.status()};
  snapshot.ended = pager.jobs().ended();
  std::map<const Job*, PageCounts> jobs = counts_by_job(pager);
  for (const Job* job : pager.jobs().all()) {
    snapshot.jobs.push_back(copy_of(*job, jobs[job]));
  }
  return snapshot;
}

StoreStatus merged_store_status(const std::vector<WorkerSnapshot>& workers) {
  StoreStatus total;
  for (const WorkerSnapshot& worker : workers) {
    const StoreStatus& part = worker.store;
    for (const NodeStatus& node : part.nodes) {
      const auto known = std::ranges::find_if(total.nodes, [&](const NodeStatus& other) {
        return other.address == node.address && (!node.address.empty() || other.name == node.name);
      });
      known == total.nodes.end() ? total.nodes.push_back(node) : merge(*known, node);
    }
    total.used += part.used;
    total.free += part.free;
    total.buffered += part.buffered;
    total.short_of_replicas += part.short_of_replicas;
    total.unreachable += part.unreachable;
    total.failed_fetches += part.failed_fetches;
    total.failovers += part.failovers;
    total.repaired += part.repaired;
    total.copied += part.copied;
    if (total.why_no_room.empty()) total.why_no_room = part.why_no_room;
  }
  return total;
}

}  // namespace far
