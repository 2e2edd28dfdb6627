#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "client/store/nodes/node.h"

namespace far::store {

/// The nodes that the --memnode names stand for, and those that still hold copies.
class NodeSet {
 public:
  NodeSet(NodeContext& context, const State& state, Random random);

  const std::vector<Node*>& all() const { return all_; }
  Node& operator[](NodeIndex index) const { return *nodes_[index]; }
  Node& holder(const Slab& slab, CopyIndex copy) const { return *nodes_[slab.copy(copy).node]; }
  /// Null if the node that made the call has been forgotten.
  Node* caller(const Call& call) const;

  /// The slab's copies whose nodes pass `test`.
  template <typename Test>
  CopySet copies(const Slab& slab, Test test) const {
    CopySet found;
    for (const CopyIndex copy : slab.copies) {
      if (std::invoke(test, holder(slab, copy))) found.add(copy);
    }
    return found;
  }
  CopySet usable_copies(const Slab& slab) const { return copies(slab, &Node::usable); }
  /// The one to read. Among equals, that is the one on the node which is `awake`.
  CopyIndex best_copy(const Slab& slab, CopySet candidates, std::optional<NodeIndex> awake) const;
  /// Where a slab of this pool may go. For the reserved one that is every node, with those of the
  /// common pool marked as overflow.
  std::vector<Candidate> candidates_with_room(Pool pool) const;
  /// Two addresses of one node count once.
  std::size_t responsive_count(Pool pool) const;
  /// How many copies a slab of this pool should have.
  std::size_t replicas(Pool pool) const { return replicas_.at(static_cast<std::size_t>(pool)); }
  /// What that would be once `leaving` are drained.
  std::size_t replicas_without(Pool pool, std::span<Node* const> leaving) const;

  /// Whether every name and node has been reached or missed at least once.
  bool all_tried() const;
  /// For a moment after opening, nodes that are untried are waited for, not worked around.
  bool starting() const { return context_.now < start_ends_ && !all_tried(); }
  std::optional<std::string> why_none_usable() const;
  /// Names each node and name that cannot take an ordinary job's slab, with the cause.
  std::string why_no_room() const;
  std::string_view transport() const;

  void on_resolved(const Reply& reply);
  /// Returns when it is next due.
  Instant tick();

 private:
  struct Name {
    std::string text;
    std::vector<std::string> addresses;
    std::string problem;
    /// Instant::max() while it is being resolved, and for ever if it is numeric.
    Instant due;
  };

  void add(std::string_view address);
  void list_nodes();
  void forget_unlisted();
  void count_replicas();

  NodeContext& context_;
  std::span<NodeRecord> records_;
  Random random_;
  Instant start_ends_;
  std::vector<Name> names_;
  std::array<std::unique_ptr<Node>, kMostNodes> nodes_;
  std::vector<Node*> all_;
  /// By pool.
  std::array<std::size_t, 2> replicas_{};
};

}  // namespace far::store
