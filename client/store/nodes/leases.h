#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/store/nodes/node_set.h"

namespace far::store {

/// Asks nodes for copies of slabs, and gives them back.
class Leases {
 public:
  Leases(NodeContext& context, State& state, NodeSet& nodes, std::uint64_t seed);

  /// Asks one of `candidates` for another copy, which will take the place of `replaces`. The zones
  /// of the `staying` copies are avoided. Returns false if no candidate suits.
  bool add_copy(Slab& slab, std::vector<Candidate> candidates, CopySet staying,
                std::optional<CopyIndex> replaces = {});
  void give_back(Slab& slab, CopyIndex copy);
  /// The slab must be empty, with no lease under way.
  void give_back(Slab& slab);

  bool any_for(const Slab& slab) const;
  /// Leases under way that are not overdue.
  std::size_t awaited_for(const Slab& slab) const;
  /// How many empty slabs, and how many in use, await such a lease.
  std::size_t awaiting_new_slabs(Pool pool) const;
  std::size_t awaiting_used_slabs() const;

  void on_reply(const Reply& reply);
  void mark_overdue();
  Instant next_due() const;

 private:
  /// After this, work goes on without the lease, though it is still taken if it comes.
  static constexpr std::chrono::milliseconds kOverdue{500};

  struct Pending {
    std::uint64_t id = 0;
    Slab* slab = nullptr;
    Node* node = nullptr;
    std::uint64_t attempt = 0;
    Instant due;
    bool overdue = false;
    /// The id of the copy that it replaces, or zero.
    std::uint64_t replaces = 0;
  };

  template <typename Test>
  std::size_t count_awaiting(Test counts) const;
  void end(const Pending& lease);

  NodeContext& context_;
  State& state_;
  NodeSet& nodes_;
  Placement placement_;
  std::vector<Pending> pending_;
};

}  // namespace far::store
