// The part of Store that answers an operator: drains and the status.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "client/store/store.h"

namespace far::store {
namespace {

std::vector<Node*> called(std::vector<Node*> nodes, std::string_view name) {
  std::erase_if(nodes, [&](const Node* node) {
    return name.empty() || (node->address() != name && node->name != name);
  });
  return nodes;
}

std::string no_such(std::string_view node) {
  return fmt::format("there is no node {}; far status lists them", printable(node));
}

}  // namespace

std::optional<std::string> Store::drain(std::string_view node) {
  if (auto why = why_not_drain(node)) return why;
  for (Node* known : called(nodes_.all(), node)) known->set_drained(true);
  return std::nullopt;
}

std::optional<std::string> Store::why_not_drain(std::string_view node) const {
  const std::vector<Node*> leaving = called(nodes_.all(), node);
  if (leaving.empty()) return no_such(node);
  if (const auto down = std::ranges::find(leaving, false, &Node::usable); down != leaving.end()) {
    return fmt::format(
        "cannot drain {}: it is not connected; its pages are rebuilt from their other replicas "
        "without being asked",
        (*down)->address());
  }
  if (const auto why = replicator_.why_no_room_without(leaving)) {
    return fmt::format("cannot drain {}: {}", node, *why);
  }
  return std::nullopt;
}

std::optional<std::string> Store::undrain(std::string_view node) {
  const std::vector<Node*> named = called(nodes_.all(), node);
  if (named.empty()) return no_such(node);
  if (const auto stopping = std::ranges::find_if(named, &Node::stopping); stopping != named.end()) {
    return fmt::format("{} drains because it was told to stop; start it again when it has",
                       (*stopping)->address());
  }
  for (Node* known : named) known->set_drained(false);
  return std::nullopt;
}

StoreStatus Store::status() const {
  StoreStatus status{.used = slabs_.used(),
                     .free = slabs_.free(Pool::common) + slabs_.free(Pool::reserved),
                     .buffered = buffer_.used(),
                     .copied = rebuilder_.copied(),
                     .why_no_room = supply_.why_no_room()};
  replicator_.add_counters(status);
  reader_.add_counters(status);
  std::array<Pages, kMostNodes> used{};
  std::array<Pages, kMostNodes> leased{};
  for (const Slab& slab : slabs_.all()) {
    for (const CopyIndex copy : slab.is_borrowed ? CopySet{} : slab.copies) {
      used[slab.copy(copy).node] += Pages{slab.used};
      leased[slab.copy(copy).node] += slabs_.slab_pages();
    }
  }
  for (Node* node : nodes_.all()) {
    NodeStatus& entry = status.nodes.emplace_back(node->status());
    entry.used = to_bytes(used[node->index()]);
    entry.leased = to_bytes(leased[node->index()]);
    if (!node->draining() || (node->foreign() && entry.leased == Bytes{})) continue;
    entry.drain =
        entry.leased == Bytes{} && !node->has_regions() ? DrainState::done : DrainState::moving;
    if (const auto why = replicator_.why_no_room_without(std::span(&node, 1))) {
      entry.drain = DrainState::refused;
      entry.problem = *why;
    }
  }
  return status;
}

}  // namespace far::store
