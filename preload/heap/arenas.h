#pragma once

#include <cstdint>
#include <optional>

/// jemalloc's arenas, whose pages are far heap and whose metadata is local.
namespace far::shim::arenas {

/// An arena of `section` for a thread that has none yet, or nothing for lack of memory. A profiled
/// object has only one.
std::optional<unsigned> pick(std::uint32_t section);
/// Gives back the free pages of every arena.
void purge();

void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

}  // namespace far::shim::arenas
