#include "client/store/nodes/leases.h"

#include <algorithm>
#include <set>

namespace far::store {

Leases::Leases(NodeContext& context, State& state, NodeSet& nodes, std::uint64_t seed)
    : context_(context),
      state_(state),
      nodes_(nodes),
      placement_(make_placement(context.options.placement, seed)) {}

bool Leases::add_copy(Slab& slab, std::vector<Candidate> candidates, CopySet staying,
                      std::optional<CopyIndex> replaces) {
  std::vector<Candidate> holders;
  for (const CopyIndex copy : slab.copies) {
    holders.push_back(nodes_.holder(slab, copy).candidate());
    if (!staying.has(copy)) holders.back().zone = {};
  }
  for (const Pending& lease : pending_) {
    if (lease.slab == &slab) holders.push_back(lease.node->candidate());
  }
  if (holders.size() >= kMostCopies) return false;
  const std::optional<Candidate> candidate = place_copy(placement_, candidates, holders);
  if (!candidate) return false;

  Node& node = nodes_[static_cast<NodeIndex>(candidate->node)];
  pending_.push_back({.id = state_.new_slab_id(),
                      .slab = &slab,
                      .node = &node,
                      .attempt = node.attempt(),
                      .due = context_.now + kOverdue,
                      .replaces = replaces ? slab.copy(*replaces).key.id : 0});
  node.lease(pending_.back().id);
  return true;
}

void Leases::give_back(Slab& slab, CopyIndex copy) {
  context_.slabs.drop_copy(slab, copy);
  nodes_.holder(slab, copy).release(slab.copy(copy).key.id);
}

void Leases::give_back(Slab& slab) {
  for (const CopyIndex copy : slab.copies) give_back(slab, copy);
  context_.slabs.remove(slab);
}

bool Leases::any_for(const Slab& slab) const {
  return std::ranges::count(pending_, &slab, &Pending::slab) > 0;
}

std::size_t Leases::awaited_for(const Slab& slab) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      pending_, [&](const Pending& lease) { return lease.slab == &slab && !lease.overdue; }));
}

template <typename Test>
std::size_t Leases::count_awaiting(Test counts) const {
  std::set<SlabIndex> slabs;
  for (const Pending& lease : pending_) {
    if (!lease.overdue && counts(*lease.slab)) slabs.insert(lease.slab->index);
  }
  return slabs.size();
}

std::size_t Leases::awaiting_new_slabs(Pool pool) const {
  return count_awaiting([&](const Slab& slab) { return slab.used == 0 && slab.pool == pool; });
}

std::size_t Leases::awaiting_used_slabs() const {
  return count_awaiting([](const Slab& slab) { return slab.used > 0; });
}

void Leases::end(const Pending& lease) {
  lease.node->end_lease();
  context_.slabs.touch(*lease.slab);
}

void Leases::on_reply(const Reply& reply) {
  const std::uint64_t id = reply.call.slab_ids.front();
  const auto found = std::ranges::find(pending_, id, &Pending::id);
  if (found == pending_.end()) return;
  const Pending lease = *found;
  pending_.erase(found);
  end(lease);
  // Once the connection has been given up, the next one may not have seen this slab on the node.
  if (!reply.ok() || lease.attempt != lease.node->attempt()) {
    if (reply.outcome != Reply::Outcome::refused && reply.outcome != Reply::Outcome::no_rdma)
      lease.node->release(id);
    return;
  }
  Slab& slab = *lease.slab;
  for (const CopyIndex copy : slab.copies) {
    if (slab.copy(copy).key.id == lease.replaces) slab.replaced.add(copy);
  }
  context_.slabs.add_copy(slab, lease.node->index(), reply.key, reply.call.rdma);
}

void Leases::mark_overdue() {
  for (Pending& lease : pending_) {
    const bool same_connection = lease.attempt == lease.node->attempt();
    if (lease.overdue || (same_connection && context_.now < lease.due)) continue;
    lease.overdue = true;
    if (same_connection) lease.node->mark_mute();
    context_.slabs.touch(*lease.slab);
  }
}

Instant Leases::next_due() const {
  Instant next = Instant::max();
  for (const Pending& lease : pending_) {
    if (!lease.overdue) next = std::min(next, lease.due);
  }
  return next;
}

}  // namespace far::store
