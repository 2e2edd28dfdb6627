#pragma once

#include "runahead/machine/block.h"
#include "runahead/machine/memory.h"

namespace far::runahead {

/// Runs a block's steps, and leaves its exit to the caller. A store to an unknown address is lost.
/// Returns false if the block does something too large to follow.
bool execute(const Block& block, State& state, Memory& memory);

}  // namespace far::runahead
