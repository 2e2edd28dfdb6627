#pragma once

#include "client/pager/context.h"

/// The pager's part in `far profile`: it reports what it does, and evicts the pages it is asked to.
namespace far {

using Traced = shim::TraceEvent::Kind;

inline void trace(const Context& context, const Process& process, Traced kind, PageRange range,
                  std::uint64_t value = 0) {
  if (!process.job.trace) [[likely]] {
    return;
  }
  process.job.trace->add({std::chrono::nanoseconds(context.now.time_since_epoch()).count(), range,
                          value, process.id, kind});
}

/// For a transfer that has finished, after its faults waited `stall` in all.
inline void trace_arrival(const Context& context, const Transfer& transfer, Duration stall) {
  if (!transfer.process->job.trace) [[likely]] {
    return;
  }
  if (transfer.waiters > 0) stall = std::max(stall, Duration{1});
  const Traced fetch = transfer.prefetched ? Traced::prefetched : Traced::fetched;
  trace(context, *transfer.process, transfer.zeros ? Traced::zero_filled : fetch,
        {transfer.range.first - transfer.done, transfer.range.end},
        std::chrono::nanoseconds(stall).count());
}

}  // namespace far
