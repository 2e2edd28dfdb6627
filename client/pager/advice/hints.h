#pragma once

#include "client/pager/layout/process.h"

/// The pager's end of far.h. A program can write anything into its ring, so each call does a
/// bounded amount of work. Neither take may fall in the middle of an event.
namespace far {

bool has_hints(const Process& process);
/// Takes some hints: those that last go into the regions, and the rest into the WorkQueue.
void take_hints(Process& process);
/// Takes a ringful, so that an event which has been read finds the hints that came before it.
void take_hints_before_event(Process& process);
/// Call before slots come to stand for content that may be newer than a discard in the ring.
void outdate_discards(Process& process);
/// Refreshes what far_stats() and the allocator read.
void publish_figures(const Process& process);

}  // namespace far
