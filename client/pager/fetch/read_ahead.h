#pragma once

#include "client/pager/fetch/fetcher.h"
#include "policies/prefetcher.h"

namespace far {

/// Tells the section's prefetcher of a fault, and queues what it plans.
void read_ahead(Residency& residency, Process& process, const Fault& fault, std::uint8_t section,
                Access::Kind kind);

}  // namespace far
