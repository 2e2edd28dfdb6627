#pragma once

#include <cstdint>

#include "base/units.h"

namespace far::shim {

/// Only a mapping of the program's own can be changed by a call that the shim does not see.
enum class Owner : bool { allocator, program };

/// The heap of a process that has yet to attach. All but is_large() need the LayoutLock.
namespace early_mappings {

void add(PageRange range, std::uint32_t section, Owner owner);
void remove(PageRange range);
void move(PageRange before, PageRange after, bool source_kept);
/// Makes it time to attach, whatever the heap's size.
void count_as_large();
bool is_large();

/// Calls `track` for each part of the heap as the kernel now has it, and forgets all. Without
/// /proc, the heap stays local.
void hand_over(void (*track)(PageRange range, std::uint32_t section, bool populated));

}  // namespace early_mappings
}  // namespace far::shim
