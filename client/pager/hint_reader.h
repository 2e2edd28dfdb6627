#pragma once

#include "client/pager/context.h"

/// The pager's end of far.h. A program can write anything into its ring, so each call does a
/// bounded amount of work. Neither take may fall in the middle of an event.
namespace far {

bool has_hints(const Process& process);
/// Takes some hints: those that last go into the regions, and the rest become errands.
void take_hints(Context& context, Process& process);
/// Takes a ringful, so that an event which has been read finds the hints that came before it.
void take_hints_before_event(Context& context, Process& process);
/// Call before slots come to stand for content that may be newer than a discard in the ring.
void outdate_discards(Process& process);
/// Refreshes what far_stats() reads.
void publish_figures(const Process& process);

}  // namespace far
