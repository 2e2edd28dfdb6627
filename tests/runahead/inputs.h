#pragma once

#include <map>

#include "runahead/machine/state.h"
#include "tests/runahead/cpu.h"
#include "tests/runahead/forms.h"

/// What an instruction under test starts from.
namespace far::runahead::test {

/// Rich in edge cases, and in values that are equal.
Snapshot random_snapshot(Random& random);
State known_state(const Snapshot& snapshot);
/// Now and then, makes some bits unknown and likely wrong.
void blur(Value& value, Random& random);
void blur(State& state, Random& random);

/// Values for general registers.
using Pointers = std::map<std::uint8_t, std::uint64_t>;

/// Finds what keeps `sample`, at `address`, within the snapshot's memory, and makes a jump go to
/// the landing. It may change the sample's displacement, and the snapshot's memory for a jump.
std::optional<Pointers> aim(Sample& sample, std::uint64_t address, Snapshot& snapshot,
                            const Cpu& cpu, Random& random);

}  // namespace far::runahead::test
