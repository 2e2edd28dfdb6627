#pragma once

#include "client/pager/layout/process_registry.h"

/// Divides each share of a budget between its pages and the caches of short lines. A cache grows
/// into free room while it is cramped. Where room is short, each side's part follows its recent
/// misses.
namespace far::cache_sizes {

void note_misses(Process& process, std::size_t section, std::size_t lines);
/// Takes the next step for each of its caches that should grow.
void grow(Process& process);
/// Shrinks the job's caches at once if a share cannot hold them any more.
void enforce_limits(Job& job, const ProcessRegistry& processes);
/// Gives a step of room back, where pages or other caches need it more. For each tick.
void give_way(Process& process);
/// The process has ended.
void forget(Process& process);

}  // namespace far::cache_sizes
