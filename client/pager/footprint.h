#pragma once

#include "client/pager/process.h"

namespace far {

/// Brings the job's account of memory that stays local up to date with this process.
void sample_footprint(Process& process);

}  // namespace far
