#pragma once

#include "client/daemon/reports/snapshot.h"
#include "client/daemon/workers/worker.h"

namespace far {

/// Divides each job's remote pages among its sections. Only the page tables know that, so the
/// worker reads them in short slices, and serves faults in between. Blocks until it is through.
void count_remote_by_section(Worker& worker, WorkerSnapshot& snapshot);

}  // namespace far
