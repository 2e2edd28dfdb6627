#include "policies/part_repair.h"

#include <random>

namespace far {

Placement by_rendezvous(std::uint64_t part) {
  return [part](std::span<const Candidate> nodes) {
    // The standard fixes this generator's output, so every release ranks alike.
    const auto rank = [&](const Candidate& one) { return std::mt19937_64(part ^ one.identity)(); };
    return static_cast<std::size_t>(std::ranges::max_element(nodes, {}, rank) - nodes.begin());
  };
}

PartRepair plan_repair(std::uint64_t part, std::span<const PartCopy> copies,
                       std::span<const Candidate> with_room, std::size_t replicas) {
  PartRepair repair;
  std::vector<Candidate> good;
  for (const PartCopy& copy : copies) {
    if (copy.is_good) good.push_back(copy.node);
  }
  if (good.size() < replicas) {
    const auto target =
        copies.empty() ? std::nullopt : place_copy(by_rendezvous(part), with_room, good);
    if (target) repair.copy_to = target->node;
    return repair;
  }
  for (const PartCopy& copy : copies) {
    if (!copy.is_good) repair.drop.push_back(copy.node.node);
  }
  if (good.size() == replicas) return repair;
  std::vector<Candidate> kept;
  while (kept.size() < replicas)
    kept.push_back(place_copy(by_rendezvous(part), good, kept).value());
  for (const Candidate& one : good) {
    if (std::ranges::count(kept, one.node, &Candidate::node) == 0)
      repair.retire.push_back(one.node);
  }
  return repair;
}

}  // namespace far
