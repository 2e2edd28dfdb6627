#pragma once

#include "compiler/plugin/accesses.h"

namespace far::compiler {

/// Joins one pair of neighbouring loops with scattered accesses, if they have as many iterations
/// and neither depends on the other. A line that both use is then fetched once. Returns whether it
/// did, and has then updated no analysis.
bool fuse_a_pair(const Analyses& analyses);

}  // namespace far::compiler
