#pragma once

#include <map>
#include <set>

#include "client/store/nodes/leases.h"

namespace far::store {

/// Keeps a loan of each borrowed slab at every node that has its part. It copies nothing: a
/// region's replicas are kept up by client/shared/, which also says where they are.
class Borrower {
 public:
  Borrower(NodeContext& context, State& state, NodeSet& nodes, Leases& leases)
      : context_(context), slabs_(context.slabs), state_(state), nodes_(nodes), leases_(leases) {}

  /// As in NodeStore.
  std::vector<SlotRun> borrow(Origin origin, std::span<const shared::Tag> tags, KeyId key);
  void set_holders(std::shared_ptr<const RegionHolders> holders);

  void tend(Slab& slab);
  void on_reply(const Reply& reply);
  /// Touches the slabs whose turn has come.
  void wake_waiting();
  Instant next_due() const;

 private:
  /// Each takes a thread of the node.
  static constexpr std::size_t kMostAsked = 32;
  static constexpr std::chrono::seconds kPause{1};

  using Loan = std::pair<SlabIndex, NodeIndex>;

  std::span<const PartHolder> holders_of(const Slab& slab) const;
  void ask(Slab& slab, Node& node, bool check);
  void give_back(Slab& slab, CopySet copies);

  NodeContext& context_;
  SlabTable& slabs_;
  State& state_;
  NodeSet& nodes_;
  Leases& leases_;
  std::shared_ptr<const RegionHolders> holders_ = std::make_shared<RegionHolders>();
  std::set<Loan> asked_;
  /// Slabs that found `asked_` full.
  std::set<SlabIndex> queued_;
  /// Loans that were refused or checked, and are not asked for again until `pause_ends_`.
  std::set<Loan> paused_;
  Instant pause_ends_;
};

}  // namespace far::store
