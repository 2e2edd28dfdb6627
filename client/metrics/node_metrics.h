#pragma once

#include "base/metrics.h"
#include "client/store/node_store.h"

namespace far {

/// The state of this host's pages on the nodes, and series by node.
void add_store_metrics(Metrics& metrics, const StoreStatus& store);

}  // namespace far
