#pragma once

#include "base/userfault.h"

namespace far::shim {

/// Frees a thread whose raw mremap has moved a locked mapping to grow it. The kernel fills the new
/// pages before it reports the move, and takes no page from fard until it has. Locking the mapping
/// on fault ends the filling. Returns at once unless an event is under way that fard cannot read.
void free_stuck_remap(const Userfault& heap);

}  // namespace far::shim
