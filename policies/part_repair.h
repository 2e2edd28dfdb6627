#pragma once

#include "policies/placement.h"

/// Where the parts of a shared region go. Any host may mend a region, and none talks to another, so
/// hosts that see the same nodes must come to the same plan.
namespace far {

/// Ranks nodes by a hash of their identity and `part`, which names one part of one region.
Placement by_rendezvous(std::uint64_t part);

struct PartCopy {
  Candidate node;
  /// False if it is damaged or retired, or its node is being drained.
  bool is_good = false;
};

/// One step. Each is a Candidate's `node`.
struct PartRepair {
  bool empty() const { return !copy_to && retire.empty() && drop.empty(); }

  std::optional<std::uint32_t> copy_to;
  std::vector<std::uint32_t> retire;
  std::vector<std::uint32_t> drop;
};

/// `with_room` may include the nodes of `copies`.
PartRepair plan_repair(std::uint64_t part, std::span<const PartCopy> copies,
                       std::span<const Candidate> with_room, std::size_t replicas);

}  // namespace far
