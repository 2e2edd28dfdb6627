#pragma once

#include "runahead/machine/machine.h"

namespace far::runahead {

/// Ends a block's steps, and gives each the function that runs it. Each of those is made for one
/// code, size and kind of operand, and jumps straight to the next.
void link(Block& block);

/// Runs a block's steps from `place` on, and leaves its exit to the caller. A store to an unknown
/// address is lost. With `last_values`, what it calls known may be a guess.
inline Halt execute(const Block& block, std::size_t& place, State& state, Memory& memory,
                    LastValues* last_values = nullptr) {
  Machine machine{block, memory, last_values};
  const Halt halt = block.ops[place].run(&block.ops[place], state, machine);
  if (halt == Halt::at_miss) place = machine.halted_at - block.ops.data();
  return halt;
}

}  // namespace far::runahead
