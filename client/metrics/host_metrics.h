#pragma once

#include <vector>

#include "base/metrics.h"
#include "client/daemon/admission/pod_names.h"
#include "client/daemon/reports/snapshot.h"

namespace far {

/// Series by job and section, for the largest jobs only, so that their number is bounded.
void add_job_metrics(Metrics& metrics, const std::vector<WorkerSnapshot>& workers,
                     const PodNames& pods);
/// Sums over all jobs, those that have ended included, and series by node.
void add_host_metrics(Metrics& metrics, const std::vector<WorkerSnapshot>& workers);

}  // namespace far
