#pragma once

#include "compiler/plugin/scout.h"

namespace far::compiler {

/// Gives a nest a copy that runs in strips, and asks the shim where each access is to go. The copy
/// makes the same accesses in the same order, so it needs to know nothing of what may alias.
///
/// The nest must be in LCSSA form. This updates no analysis, but leaves other nests usable.
void add_staged_copy(const Nest& nest, const Scout& scout);

}  // namespace far::compiler
