#pragma once

#include "client/store/nodes/leases.h"

namespace far::store {

/// Where there are both RAM and file nodes, moves a few slabs between them in each epoch.
class Tiering {
 public:
  Tiering(NodeContext& context, NodeSet& nodes, Leases& leases);

  /// Returns when it is next due.
  Instant tick();

 private:
  std::vector<Candidate> candidates_in(bool file_backed) const;
  std::size_t room(bool file_backed) const;
  std::vector<SlabHeat> take_heat();
  void move(Slab& slab, bool to_file);

  NodeContext& context_;
  NodeSet& nodes_;
  Leases& leases_;
  Instant epoch_end_;
};

}  // namespace far::store
