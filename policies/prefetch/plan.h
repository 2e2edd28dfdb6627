#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "base/units.h"

namespace far {

/// What the prefetcher remembers of one chunk. The pager keeps it with the chunk's table.
struct ChunkNote {
  enum class Asked : std::uint8_t { no, by_stream, marked, unmarked };

  /// A page of it at which the program came in, and the page at which it entered the next chunk.
  struct Entry {
    std::int64_t page = 0;
    std::int64_t next = 0;
  };

  /// The latest first. One array may end in a chunk where another begins.
  std::array<Entry, 2> entries{};
  /// When it was asked for, and when the count of `used` began.
  std::uint32_t asked_at = 0;
  std::uint32_t counted_from = 0;
  std::uint16_t used = 0;
  std::uint16_t first_used = 0;
  /// Above zero, the program is believed to use all of it at each visit.
  std::uint8_t faith = 0;
  Asked asked = Asked::no;
};

/// One process's chunks, numbered by address.
class Chunks {
 public:
  /// Fewer far pages than this are not worth fetching as a chunk.
  static constexpr std::int64_t kFewestFar = 64;

  virtual ~Chunks() = default;
  /// Null if the chunk holds nothing.
  virtual ChunkNote* note(std::int64_t chunk) = 0;
  virtual bool is_far(std::int64_t chunk) = 0;
};

/// The only accesses that can be seen. Lines are numbered by address divided by the line size.
struct Access {
  enum class Kind : std::uint8_t {
    /// The line was not local, and nobody had asked for it.
    miss,
    /// The line is the marker of an earlier window, or belongs to one that is still on its way.
    prefetched,
    /// A miss for which the prefetcher wanted the whole chunk.
    recognized,
  };

  std::int64_t line = 0;
  std::uint32_t thread = 0;
  Kind kind = Kind::miss;
  /// Null unless the section's lines are single pages, which it may merge.
  Chunks* chunks = nullptr;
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
  /// Chunks that it has gone through and left, or is no longer expected in. Unused ones are zero.
  std::array<std::int64_t, 6> finished{};
};

/// How far a stream may run ahead, in a section that can evict this much of its share.
/// A loop fetches that much more in each pass, so one that nearly fits gets little.
constexpr Pages prefetch_room(Pages evictable, std::optional<Pages> loop_overflow) {
  const Pages most = std::min(evictable / 4, kChunkPages * 6);
  return loop_overflow ? std::min(most, kChunkPages * 2 + *loop_overflow / 16) : most;
}

/// Guesses which lines of one section one process needs next. It may name lines that are local,
/// on their way or unmapped: the pager skips those, and a marker among them is never reported.
class Prefetcher {
 public:
  virtual ~Prefetcher() = default;
  /// No stream may run more than `room` ahead of the program.
  virtual PrefetchPlan on_access(const Access& access, Pages room) = 0;
  /// Whether a miss that is about to be served should bring its whole chunk.
  virtual bool recognizes(const Access& /*miss*/, Pages /*room*/) const { return false; }
};

/// For memory that the program says it reads in order. It needs no history, so it serves any
/// number of streams from their first miss.
PrefetchPlan plan_sequential(std::int64_t line, Pages line_size, Pages room);

}  // namespace far
