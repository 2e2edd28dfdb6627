#pragma once

#include <vector>

namespace far::runahead {

/// Leaves this process no capability, no descriptor but those in `kept`, a bounded amount of
/// memory, and no system call that can reach anything else. Any other call kills it. Throws Error.
void enter_sandbox(std::vector<int> kept);

}  // namespace far::runahead
