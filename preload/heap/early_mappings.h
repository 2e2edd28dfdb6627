#pragma once

#include <cstdint>

#include "proto/shim_channel.h"

/// The heap of a process that has yet to attach. All but is_large() need the LayoutLock.
namespace far::shim::early_mappings {

void add(PageRange range, std::uint32_t section, Owner owner);
void remove(PageRange range);
void move(PageRange before, PageRange after, bool source_kept);
/// Makes it time to attach, whatever the heap's size.
void count_as_large();
bool is_large();

using Track = void (*)(PageRange range, std::uint32_t section, Owner owner, bool populated);
/// Calls `track` for each part of the heap as the kernel now has it, and forgets all. Without
/// /proc, the heap stays local.
void hand_over(Track track);

}  // namespace far::shim::early_mappings
