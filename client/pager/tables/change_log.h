#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/units.h"

namespace far {

/// One note of a ChangeLog.
struct Change {
  enum class Kind : std::uint8_t {
    discarded,
    unmapped,
    moved,
    /// An event took the pages of `range`, to `target` if there is one. If `range` turns out to be
    /// mapped still, that event was a late one, about an earlier mapping.
    suspect,
    /// A remap is taken to end where `range` starts. If the mapping goes on, it was longer.
    cut_off,
    /// The pages of `range` may be those of another mapping.
    tangled,
    /// The same, but only if the page at `target` turns out to be mapped.
    regrown,
  };

  bool operator==(const Change&) const = default;
  /// Where the pages of `part` went, if anywhere.
  PageRange target_of(PageRange part) const {
    part = part.within(range);
    if (target == PageNumber{} || part.empty()) return {};
    return PageRange::of(target + (part.first - range.first), part.size());
  }
  PageRange target_range() const { return target_of(range); }

  Kind kind{};
  /// A fork was under way when the event was read.
  std::uint8_t met_fork = 0;
  /// One more than the number of the witness that was set after the call, or zero.
  std::uint8_t witness = 0;
  /// The tables still had a mapping at the target, whose event must be late.
  std::uint8_t overran = 0;
  /// The process had a parked mapping, which the event may have taken instead.
  std::uint8_t met_parked = 0;
  PageRange range;
  PageNumber target;
};

/// The changes to a process's mappings whose order is in question, until no event is under way.
struct ChangeLog {
  bool empty() const { return count == 0 && !has_forgotten; }
  std::span<const Change> all() const {
    return std::span(notes).first(std::min(count, notes.size()));
  }

  std::size_t count;
  bool has_remap;
  bool overflowed;
  /// Some unmaps are no longer noted, and show only as holes in the tables.
  bool has_forgotten;
  std::array<Change, 96> notes;
};

}  // namespace far
