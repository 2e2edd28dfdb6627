#pragma once

#include <optional>
#include <set>
#include <string>

#include "client/store/nodes/slot_supply.h"
#include "client/store/repair/borrower.h"
#include "client/store/repair/rebuilder.h"

namespace far::store {

/// Keeps each slab on as many good nodes as were asked for. A copy is given up only when that many
/// others are complete and within reach, so a node that was wrongly thought dead costs no data.
class Replicator {
 public:
  Replicator(NodeContext& context, NodeSet& nodes, Leases& leases, SlotSupply& supply,
             Rebuilder& rebuilder, Borrower& borrower);

  /// Looks at the slabs that were touched, or at all after a change of nodes. Returns when it is
  /// next due.
  Instant tick(bool nodes_changed);
  /// Why the other nodes cannot take all that `leaving` hold; nothing if they can.
  std::optional<std::string> why_no_room_without(std::span<Node* const> leaving) const;
  /// Pages in use that have good copies on too few nodes or zones, and on none.
  void add_counters(StoreStatus& status) const;

 private:
  /// Copying more slabs at once would only hold space on both nodes for longer.
  static constexpr std::size_t kMostMoving = 4;

  /// The copies that count towards the number of replicas.
  CopySet staying(const Slab& slab) const;
  bool troubled_deserve_a_round();
  void tend(Slab& slab);
  void drop_surplus(Slab& slab, CopySet good);
  std::size_t moving() const;
  void add_missing(Slab& slab);
  /// Returns whether two of its copies share a zone.
  bool separate_zones(Slab& slab);
  void report_health();

  NodeContext& context_;
  SlabTable& slabs_;
  NodeSet& nodes_;
  Leases& leases_;
  SlotSupply& supply_;
  Rebuilder& rebuilder_;
  Borrower& borrower_;
  /// Slabs that are not as they should be.
  std::set<SlabIndex> troubled_;
  std::vector<std::uint32_t> nodes_with_room_;
  bool was_moving_ = false;
  Instant next_report_;
  Instant next_round_;
  bool degraded_ = false;
};

}  // namespace far::store
