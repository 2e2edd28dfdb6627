#pragma once

#include "client/pager/process.h"

namespace far {

/// A figure of a Footprint, which the program can have set to anything.
Bytes reported_size(const std::atomic<std::uint64_t>& bytes);

/// Brings the job's account of resident memory, and of what stays local, up to date with this
/// process.
void sample_footprint(Process& process);

}  // namespace far
