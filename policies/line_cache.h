#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "base/units.h"
#include "policies/job_config.h"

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

struct Victim {
  LineId line = 0;
  Ghost ghost = Ghost::none;
};

/// Orders the local lines of one section for eviction, by its ways and its replacement policy.
/// Ordinary hits are invisible: it sees arrivals, ghosts and the few uses that raise a fault.
/// A line that is taken is forgotten. Calls on a line that it does not hold do nothing.
class LineCache {
 public:
  virtual ~LineCache() = default;
  virtual void insert(LineId line, const Arrival& arrival, Instant now) = 0;
  virtual void on_use(LineId line) = 0;
  /// The stream that prefetched this line has gone past it.
  virtual void on_passed(LineId line) = 0;
  virtual void erase(LineId line) = 0;
  /// A line that must go even though there is room: it lost its place in a set, or was dropped
  /// behind a stream. One instruction can touch several lines, so new lines get a short grace.
  virtual std::optional<Victim> take_displaced(Instant now) = 0;
  /// Whether take_displaced() will yield a line, now or once its grace is over.
  virtual bool has_displaced() const = 0;
  /// The line that is least missed; nothing only when the cache is empty.
  virtual std::optional<Victim> take_coldest() = 0;
  /// How much has been evicted since the line that left this ghost, if that is known.
  virtual std::optional<Pages> absence(Ghost /*ghost*/) const { return {}; }
};

/// How long a line stays after it loses its place in a set.
inline constexpr std::chrono::microseconds kDisplacedGrace{250};

std::span<const std::string_view> replacement_names();
/// `capacity` is the most that the section may hold; it may hold less.
std::unique_ptr<LineCache> make_line_cache(const SectionConfig& section, Pages capacity);

}  // namespace far
