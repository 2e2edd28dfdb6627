#include "client/store/nodes/node_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/log.h"

namespace far::store {

using namespace std::chrono_literals;

NodeSet::NodeSet(NodeContext& context, const State& state, Random random)
    : context_(context),
      records_(state.nodes()),
      random_(std::move(random)),
      start_ends_(context.now + Node::kGrace) {
  for (const std::string& text : context.options.memnodes) {
    if (std::ranges::count(names_, text, &Name::text) == 0) {
      names_.push_back({.text = text, .due = context.now});
    }
  }
  for (NodeIndex index = 0; index < NodeIndex{kMostNodes}; ++index) {
    if (records_[index].check == 0) continue;
    nodes_[index] = std::make_unique<Node>(context_, index, records_[index]);
    all_.push_back(nodes_[index].get());
  }
  count_replicas();
}

Node* NodeSet::caller(const Call& call) const {
  Node* node = nodes_[call.node].get();
  return node != nullptr && node->address() == call.address ? node : nullptr;
}

CopyIndex NodeSet::best_copy(const Slab& slab, CopySet candidates,
                             std::optional<NodeIndex> awake) const {
  const auto drawbacks = [&](CopyIndex copy) {
    const Node& node = holder(slab, copy);
    // The last term shares the slabs out among equal nodes.
    return std::tuple(node.late(), slab.leaving.has(copy), !slab.complete.has(copy),
                      node.file_backed(), node.index() != awake, (slab.index + node.index()) % 2);
  };
  CopyIndex best = *candidates.begin();
  candidates.remove(best);
  for (const CopyIndex copy : candidates) {
    if (drawbacks(copy) < drawbacks(best)) best = copy;
  }
  return best;
}

std::vector<Candidate> NodeSet::candidates_with_room(Pool pool) const {
  std::vector<Candidate> candidates;
  for (const Node* node : all_) {
    if (!node->has_room() || (pool == Pool::common && node->pool() != pool)) continue;
    candidates.emplace_back(node->candidate()).overflow = node->pool() != pool;
  }
  return candidates;
}

std::size_t NodeSet::responsive_count(Pool pool) const {
  std::set<std::uint64_t> identities;
  for (const Node* node : all_) {
    if (node->responsive() && node->pool() == pool) identities.insert(node->candidate().identity);
  }
  return identities.size();
}

/// A node that is down still counts, so that its loss shows as a lack of replicas.
std::size_t NodeSet::replicas_without(Pool pool, std::span<Node* const> leaving) const {
  if (context_.options.replicas != kAutoReplicas) return context_.options.replicas;
  const Node* first = nullptr;
  for (const Node* node : all_) {
    const bool drains = node->draining() && node->usable();
    const bool barred = node->foreign() || (pool == Pool::common && node->pool() == Pool::reserved);
    if (drains || barred || std::ranges::count(leaving, node) > 0) continue;
    if (first == nullptr) first = node;
    if (node != first &&
        (!node->known() || node->candidate().identity != first->candidate().identity))
      return 2;
  }
  // A name that has yet to resolve stands for a node: perhaps for the one that no name lists.
  const bool listed = first != nullptr && !first->name.empty();
  const auto unresolved =
      std::ranges::count_if(names_, [](const Name& name) { return name.addresses.empty(); });
  return unresolved >= (listed ? 1 : 2) ? 2 : 1;
}

void NodeSet::count_replicas() {
  for (const Pool pool : {Pool::common, Pool::reserved}) {
    const std::size_t count = replicas_without(pool, {});
    const std::size_t before = std::exchange(replicas_.at(static_cast<std::size_t>(pool)), count);
    if (before == count || before == 0) continue;
    context_.nodes.note_change();
    if (pool == Pool::common && context_.slabs.used() > Pages{}) {
      log::info("pages now get {}", count == 1 ? "one copy: only one node is left" : "two copies");
    }
  }
}

bool NodeSet::all_tried() const {
  const auto untried = [](const Name& name) {
    return name.addresses.empty() && name.problem.empty();
  };
  return std::ranges::none_of(names_, untried) && std::ranges::none_of(all_, &Node::untried);
}

std::optional<std::string> NodeSet::why_none_usable() const {
  if (context_.nodes.usable() > 0) return std::nullopt;
  std::string reasons;
  const auto add_reason = [&](const std::string& subject, const std::string& problem) {
    reasons += fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", subject,
                           problem.empty() ? "no answer yet" : problem);
  };
  for (const Name& name : names_) {
    if (name.addresses.empty()) add_reason(name.text, name.problem);
  }
  for (const Node* node : all_) add_reason(node->address(), node->problem());
  return reasons;
}

std::string NodeSet::why_no_room() const {
  std::vector<std::string> reasons;
  for (const Name& name : names_) {
    if (name.addresses.empty()) reasons.push_back(name.text + " does not resolve");
  }
  for (const Node* node : all_) {
    if (node->has_room() && node->pool() == Pool::common) continue;
    reasons.push_back(node->address() + " " + node->why_no_room());
  }
  return fmt::format("{}", fmt::join(reasons, "; "));
}

std::string_view NodeSet::transport() const {
  const auto any = [&](transport::Kind kind) {
    return std::ranges::any_of(all_, [&](const Node* node) { return node->kind() == kind; });
  };
  if (any(transport::Kind::rdma)) return any(transport::Kind::tcp) ? "rdma+tcp" : "rdma";
  return context_.drivers.get(transport::Kind::tcp) != nullptr ? "tcp" : "rdma";
}

void NodeSet::on_resolved(const Reply& reply) {
  Name& name = *std::ranges::find(names_, reply.call.address, &Name::text);
  if (!reply.ok()) {
    // What it stood for before stays listed: the resolver's outage is not the nodes'.
    if (name.problem.empty()) log::warning("cannot resolve {}: {}", name.text, reply.problem);
    name.problem = reply.problem;
    name.due = context_.now + 1s;
    return;
  }
  name.problem.clear();
  name.addresses = reply.addresses;
  if (name.addresses != std::vector{name.text}) name.due = context_.now + 5s;
  for (const std::string& address : name.addresses) {
    if (std::ranges::count(all_, address, &Node::address) == 0) add(address);
  }
  list_nodes();
}

void NodeSet::add(std::string_view address) {
  const auto record = std::ranges::find(records_, 0U, &NodeRecord::check);
  if (record == records_.end()) {
    log::warning("node {} is ignored: a host uses at most {} nodes", address, kMostNodes);
    return;
  }
  State::publish_node(*record, address, random_);
  const auto index = static_cast<NodeIndex>(record - records_.begin());
  nodes_[index] = std::make_unique<Node>(context_, index, *record);
  all_.push_back(nodes_[index].get());
}

void NodeSet::list_nodes() {
  for (Node* node : all_) {
    const auto lister = std::ranges::find_if(names_, [&](const Name& name) {
      return std::ranges::count(name.addresses, node->address()) > 0;
    });
    node->name = lister == names_.end() ? "" : lister->text;
  }
}

void NodeSet::forget_unlisted() {
  if (!all_tried()) return;
  std::erase_if(all_, [&](Node* node) {
    const NodeIndex index = node->index();
    if (!node->name.empty() || node->busy() || node->leasing() ||
        context_.slabs.copies_on(index) > 0) {
      return false;
    }
    log::info("node {} is no longer listed and holds nothing; forgetting it", node->address());
    if (node->usable()) context_.nodes.remove_usable();
    node->close();
    nodes_[index].reset();
    records_[index].check = 0;
    order_stores();
    return true;
  });
}

Instant NodeSet::tick() {
  Instant next = starting() ? start_ends_ : Instant::max();
  for (Name& name : names_) {
    if (context_.now >= name.due) {
      name.due = Instant::max();
      context_.control.send({.kind = Call::Kind::resolve, .address = name.text});
    }
    next = std::min(next, name.due);
  }
  forget_unlisted();
  for (Node* node : all_) next = std::min(next, node->tick());
  count_replicas();
  return next;
}

}  // namespace far::store
