#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/result.h"

namespace far {

/// How the kernel schedules a thread. Only `real_time` takes a privilege, or an RLIMIT_RTPRIO.
enum class Scheduling : std::uint8_t {
  ordinary,
  /// The same share of a core, in short slices. From Linux 6.12, waking then preempts others.
  prompt,
  /// The lowest priority of SCHED_FIFO.
  real_time,
};

/// For the calling thread alone, whose children do not inherit it.
Status set_scheduling(Scheduling scheduling);
/// False if someone has chosen a policy for the calling thread, which had better keep it.
bool has_default_policy();
/// How many cores the calling thread may run on.
int allowed_cores();
Duration thread_cpu_time();

}  // namespace far
