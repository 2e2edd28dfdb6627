#pragma once

#include "client/pager/fetch/fetcher.h"
#include "policies/prefetcher.h"

namespace far {

/// Whether the section's prefetcher expects the program to use all of this miss's chunk.
bool wants_whole_chunk(Process& process, const Fault& fault, const Region& region);

/// Tells the section's prefetcher of a fault, and queues what it plans. Returns whether it has a
/// plan.
bool read_ahead(Fetcher& fetcher, Residency& residency, Process& process, const Fault& fault,
                std::uint8_t section, Access::Kind kind);

}  // namespace far
