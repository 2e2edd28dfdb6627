#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "base/units.h"

namespace far {

/// The only accesses that can be seen. Lines are numbered by address divided by the line size.
struct Access {
  enum class Kind : std::uint8_t {
    /// The line was not local, and nobody had asked for it.
    miss,
    /// The line is the marker of an earlier window, or belongs to one that is still on its way.
    prefetched,
  };

  std::int64_t line = 0;
  std::uint32_t thread = 0;
  Kind kind = Kind::miss;
};

/// The lines `first`, `first + stride` and so on, `count` of them.
struct Window {
  std::int64_t first = 0;
  std::int64_t stride = 1;
  std::uint32_t count = 0;
  /// One of these lines, held back so that its first use is reported. The rest are used unseen.
  std::optional<std::int64_t> marker;
};

struct PrefetchPlan {
  /// Nearest first; unused ones have no lines.
  std::array<Window, 4> windows{};
  /// Lines of this stream that the program has now gone past.
  Window passed;
};

/// How far a stream may run ahead, in a section that can evict this much of its share.
constexpr Pages prefetch_room(Pages evictable) { return std::min(evictable / 4, kChunkPages * 6); }

/// Guesses which lines of one section one process needs next. It may name lines that are local,
/// on their way or unmapped: the pager skips those, and a marker among them is never reported.
class Prefetcher {
 public:
  virtual ~Prefetcher() = default;
  /// No stream may run more than `room` ahead of the program.
  virtual PrefetchPlan on_access(const Access& access, Pages room) = 0;
};

/// For memory that the program says it reads in order. It needs no history, so it serves any
/// number of streams from their first miss.
PrefetchPlan plan_sequential(std::int64_t line, Pages line_size, Pages room);

}  // namespace far
