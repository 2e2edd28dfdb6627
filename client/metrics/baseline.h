#pragma once

#include "client/daemon/reports/snapshot.h"

namespace far {

/// Takes from `now` what the worker's jobs had counted under earlier daemons, as `at_start` shows.
/// Only part of that survives a restart, and Prometheus reads a counter that falls, but not to
/// zero, as having counted all of its new value again.
void count_since_start(const WorkerSnapshot& at_start, WorkerSnapshot& now);

}  // namespace far
