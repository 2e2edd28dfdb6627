#pragma once

#include <cstddef>
#include <cstdint>

#include "base/units.h"

/// What a freed block held is of no use to its next owner, so pages of it that went far are
/// discarded rather than fetched. Every call keeps errno.
namespace far::shim::dead_pages {

/// Whether so few pages have left since chunk_map::departures() was `then` that one which was new
/// then is likely to be local.
bool is_recent(Pages then);
/// How much freed memory may stay local for a loop that keeps taking it again.
std::size_t most_to_keep();

bool is_far(const void* address);
/// For memory that has just been allocated.
void drop(void* start, std::size_t size);
/// Makes it zeros, with no write to a page that would have to be brought in for that.
void clear(void* start, std::size_t size);

}  // namespace far::shim::dead_pages
