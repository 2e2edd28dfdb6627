#pragma once

#include <deque>
#include <string>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// What is left of a hint about a range.
struct Errand {
  enum class Kind : std::uint8_t { fetch, fetch_pinned, cold, evict, follow_pins };

  Kind kind{};
  PageRange range;
  Pages fetched;
};

/// The hints of one process that are not carried out yet. A restart forgets them.
struct HintQueues {
  bool empty() const {
    return repins.empty() && departures.empty() && pinned_fetches.empty() && fetches.empty() &&
           refetches.empty();
  }

  /// Ranges whose lines may not match their regions' pins.
  std::deque<Errand> repins;
  std::deque<Errand> departures;
  std::deque<Errand> pinned_fetches;
  std::deque<Errand> fetches;
  /// Fetches of pages that may be on their way out. They wait for `departures` and the evictor.
  std::deque<Errand> refetches;
  /// The job's limit on pins when they were last followed, or zero if they must be again.
  Pages pin_limit_seen;
  Instant next_pin_review;
  /// How far the ring's first hint has been applied, if it spans many regions.
  PageNumber applied_up_to;
  /// So many of the ring's first hints were given before pages last left or moved.
  std::uint32_t outdated = 0;
  std::string phase_name;
};

}  // namespace far
