#pragma once

namespace far::shim {

/// Leaves the evictor no capability that the caller lacks. Keeps errno.
void pass_capabilities_to_evictor();

}  // namespace far::shim
