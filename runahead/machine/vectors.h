#pragma once

#include "runahead/machine/block.h"
#include "runahead/machine/memory.h"

/// The steps that work on vectors, for execute().
namespace far::runahead {

void load_vector(const Op& op, Value address, State& state, Memory& memory,
                 std::uint64_t instruction);
void store_vector(const Op& op, Value address, const State& state, Memory& memory,
                  std::uint64_t instruction);
void touch_lanes(const Op& op, const State& state, Memory& memory, std::uint64_t instruction);
/// Any that uses no memory.
void run_vector(const Op& op, const Block& block, State& state);

}  // namespace far::runahead
