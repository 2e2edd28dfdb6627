#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/mapping.h"
#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {

/// How long a line stays after it loses its place in a set.
inline constexpr std::chrono::microseconds kDisplacedGrace{250};

/// Limits how many lines share a set, and queues those that lose their place.
class Sets {
 public:
  Sets(CacheShape shape, std::uint32_t ways);

  /// If the line's set is full, `replacement` says which of the others is displaced.
  void insert(LineId line, std::uint64_t key, Instant now, Replacement& replacement);
  void erase(LineId line);
  bool has_displaced() const { return !displaced_.empty(); }
  /// A displaced line whose grace is over.
  std::optional<LineId> due(Instant now) const;

 private:
  struct State {
    bool displaced : 1 = false;
    /// The line's set; once it is displaced, the microsecond at which that happened.
    std::uint32_t set_or_time : 31 = 0;
  };

  LineQueue& set_at(std::uint32_t index) { return sets_.as<LineQueue>()[index]; }
  LineId choose_loser(LineQueue& set, Replacement& replacement);

  std::uint64_t set_count_;
  std::uint64_t ways_;
  /// Takes memory only for the sets in use, however large a size the config claims.
  Mapping sets_;
  LineTable<State> lines_;
  LineQueue displaced_;
};

}  // namespace far
