#pragma once

#include "runahead/machine/machine.h"

namespace far::runahead {

/// Runs one of the steps that link() has no function of its own for.
Halt run_rare_step(const Op& op, State& state, Machine& machine);

}  // namespace far::runahead
