#pragma once

#include "tests/pager/world.h"

namespace far::testing {

/// Runs programs against the real pager and store until they have all ended, and returns a
/// fingerprint of every step. Throws Error at a wrong byte, a hang, a leak or a broken budget.
std::uint64_t simulate(const Scenario& scenario, std::uint64_t seed, Sightings& sightings);

}  // namespace far::testing
