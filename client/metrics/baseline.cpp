#include "client/metrics/baseline.h"

#include <map>

namespace far {
namespace {

/// Those that SavedFigures keeps.
void subtract(SectionCounters& from, const SectionCounters& earlier) {
  from.faults -= earlier.faults;
  from.remote_faults -= earlier.remote_faults;
  from.fetched -= earlier.fetched;
  from.prefetched -= earlier.prefetched;
  from.written -= earlier.written;
  from.evicted -= earlier.evicted;
  from.stall -= earlier.stall;
}

/// For a job, or for the sum of those that have ended.
template <typename From, typename Earlier>
void subtract_totals(From& from, const Earlier& earlier) {
  subtract(from.counters, earlier.counters);
  from.lost -= earlier.lost;
}

}  // namespace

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

}  // namespace far
