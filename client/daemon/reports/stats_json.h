#pragma once

#include <string>

#include "client/daemon/reports/snapshot.h"
#include "client/store/node_store.h"

namespace far {

/// The object that `far run --stats` writes.
std::string stats_json(const JobSnapshot& job, const NodeStore& store);

}  // namespace far
