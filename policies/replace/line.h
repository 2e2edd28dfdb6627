#pragma once

#include <cstdint>

#include "base/units.h"

namespace far {

/// Small and dense: the pager reuses the numbers of lines that have gone.
using LineId = std::uint32_t;

/// What a cache wants to remember about a line that left; the pager keeps it with the line's pages.
/// It fits in 28 bits, and zero means nothing is known.
enum class Ghost : std::uint32_t { none = 0 };

struct Arrival {
  /// The line's address divided by the line size, plus a constant for each process. Picks the set.
  std::uint64_t key = 0;
  /// A fully associative section may get a run of adjacent lines, up to a chunk, as one line.
  Pages size;
  bool prefetched = false;
  Ghost ghost = Ghost::none;
};

}  // namespace far
