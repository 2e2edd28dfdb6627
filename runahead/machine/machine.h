#pragma once

#include "runahead/machine/block.h"
#include "runahead/machine/last_values.h"
#include "runahead/machine/memory.h"

namespace far::runahead {

enum class Halt : std::uint8_t {
  at_exit,
  /// At a load that has added to the memory's misses, and that has yet to take effect. Go on from
  /// there once those are emptied.
  at_miss,
  /// At a copy that is too large to follow.
  for_good,
};

/// What steps use besides the registers.
struct Machine {
  const Block& block;
  Memory& memory;
  LastValues* last_values = nullptr;
  const Op* halted_at = nullptr;
};

}  // namespace far::runahead
