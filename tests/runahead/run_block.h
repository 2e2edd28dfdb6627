#pragma once

#include "runahead/machine/execute.h"

namespace far::runahead::test {

/// Runs a whole block, past any miss, and returns where it leads with no guess.
inline Value run_block(const Block& block, State& state, Memory& memory) {
  std::size_t place = 0;
  Halt halt = Halt::at_miss;
  for (; halt == Halt::at_miss; memory.misses().clear())
    halt = execute(block, place, state, memory);
  if (halt == Halt::for_good || block.exit == Block::Exit::stop) return {};
  if (block.exit == Block::Exit::jump) return Value::of(block.target);
  if (block.exit != Block::Exit::branch) return state.registers[destination];
  if (!state.flags.decides(block.condition)) return {};
  return Value::of(state.flags.meets(block.condition) ? block.target : block.end);
}

}  // namespace far::runahead::test
