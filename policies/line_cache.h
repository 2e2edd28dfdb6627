#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "base/units.h"
#include "policies/config_types.h"
#include "policies/replace/line.h"

namespace far {

struct Victim {
  LineId line = 0;
  Ghost ghost = Ghost::none;
};

/// Orders the local lines of one section for eviction, by its ways and its replacement policy.
/// Hits are invisible: it sees only arrivals, their ghosts, and how far each stream has come.
/// A line that is taken is forgotten. Calls on a line that it does not hold do nothing.
class LineCache {
 public:
  virtual ~LineCache() = default;
  virtual void insert(LineId line, const Arrival& arrival, Instant now) = 0;
  /// The stream that prefetched this line has gone past it.
  virtual void on_passed(LineId line) = 0;
  /// The program has gone through these lines together; all are held. Makes them one, with the
  /// first's number, unless it values them apart. Returns whether it did.
  virtual bool join(std::span<const LineId> lines) = 0;
  /// While the program goes round more data than fits, about how much does not.
  virtual std::optional<Pages> loop_overflow() const = 0;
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

std::span<const std::string_view> replacement_names();
/// `capacity` is the most that the section may hold; it may hold less.
std::unique_ptr<LineCache> make_line_cache(const SectionConfig& section, Pages capacity);

}  // namespace far
