#include <map>
#include <random>

#include "policies/part_repair.h"
#include "tests/support/catch.h"

namespace far {
namespace {

/// One part's copies: whether each node's is good.
using Copies = std::map<std::uint32_t, bool>;

std::size_t count_good(const Copies& copies) {
  return std::ranges::count(copies, true, &Copies::value_type::second);
}

/// As a host that lists the nodes in this order would.
PartRepair plan_for(std::uint64_t part, const Copies& copies, std::span<const Candidate> nodes,
                    std::size_t replicas) {
  std::vector<PartCopy> seen;
  for (const Candidate& node : nodes) {
    if (copies.contains(node.node)) seen.push_back({node, copies.at(node.node)});
  }
  PartRepair repair = plan_repair(part, seen, nodes, replicas);
  std::ranges::sort(repair.retire);
  std::ranges::sort(repair.drop);
  return repair;
}

TEST_CASE("every host plans the same repair, which ends with the replicas and risks none") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<Candidate> nodes;
    Copies copies{{0, random() % 2 == 0}};
    for (std::uint32_t node = 0, count = 1 + random() % 6; node < count; ++node) {
      nodes.push_back({node, random(), std::array{"", "a", "b"}.at(random() % 3), mib(64)});
      if (random() % 2 == 0) copies[node] = random() % 3 > 0;
    }
    const std::uint64_t part = random();
    const std::size_t replicas = 1 + random() % std::min<std::size_t>(nodes.size(), 4);
    for (PartRepair repair; !(repair = plan_for(part, copies, nodes, replicas)).empty();) {
      std::ranges::shuffle(nodes, random);
      const PartRepair other = plan_for(part, copies, nodes, replicas);
      REQUIRE((other.copy_to == repair.copy_to && other.retire == repair.retire &&
               other.drop == repair.drop));

      const Copies before = copies;
      if (repair.copy_to) copies[*repair.copy_to] = true;
      for (const std::uint32_t node : repair.retire) copies.at(node) = false;
      for (const std::uint32_t node : repair.drop) copies.erase(node);
      REQUIRE(copies != before);
      REQUIRE(count_good(copies) >= (repair.copy_to ? count_good(before) + 1 : replicas));
    }
    REQUIRE((copies.size() == replicas && count_good(copies) == replicas));
  }
}

TEST_CASE("parts spread evenly over the nodes") {
  const std::array<Candidate, 3> nodes{{{0, 10}, {1, 11}, {2, 12}}};
  std::array<int, 3> counts{};
  for (std::uint64_t part = 0; part < 3000; ++part) ++counts.at(by_rendezvous(part)(nodes));
  CHECK(std::ranges::min(counts) > 900);
}

}  // namespace
}  // namespace far
