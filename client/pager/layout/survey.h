#pragma once

#include "client/pager/tables/range_set.h"
#include "client/pager/tables/region_map.h"
#include "proto/shim_channel.h"

namespace far {

/// The pages of a process that may be present although the pager did not put them there: those from
/// before the attach, a fork or a restart, and the survivors of a raw MADV_FREE. The evictor looks.
///
/// A discard's event comes before its pages go, and evicting one in between would bring old bytes
/// back. So pages that are in doubt are looked at only when the shim confirms that earlier
/// discards have finished.
class Survey {
 public:
  /// For pages that a discard may be about to take.
  void doubt(PageRange range) { doubtful_.add(range); }
  /// For pages that may be looked at now.
  void add(PageRange range) { due_.add(range); }
  /// Takes over all that a parent has yet to look at, but starts no sooner than `start`.
  void inherit(const Survey& parent, Instant start);
  /// Returns whether any of `range` was to be looked at.
  bool remove(PageRange range);

  bool empty() const { return doubtful_.empty() && settling_.empty() && due_.empty(); }
  bool contains(PageNumber page) const {
    return doubtful_.contains(page) || settling_.contains(page) || due_.contains(page);
  }
  std::size_t range_count() const {
    return doubtful_.range_count() + settling_.range_count() + due_.range_count();
  }

  /// Moves pages towards the point where they may be looked at. Returns whether to nudge the shim.
  bool settle(shim::Channel& channel, Instant now);
  /// Takes out one task's worth of those. Give them back with add() if the task comes to nothing.
  void take_runs(const RegionMap& regions, Instant now, std::vector<PageRange>& runs);

 private:
  RangeSet doubtful_;
  RangeSet settling_;
  RangeSet due_;
  std::uint32_t settle_round_ = 0;
  Instant next_settle_;
  Instant start_;
};

}  // namespace far
