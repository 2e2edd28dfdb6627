#include "policies/placement.h"

#include <algorithm>
#include <array>
#include <random>

#include "tests/support/catch.h"

namespace far {
namespace {

/// How often each of three nodes, with 1, 2 and 3 GiB free, is chosen in 6000 turns.
std::array<int, 3> tally(std::string_view name) {
  const std::array<Candidate, 3> sites{
      {{0, 10, "", gib(1)}, {1, 11, "", gib(2)}, {2, 12, "", gib(3)}}};
  const auto placement = make_placement(name, 1);
  std::array<int, 3> counts{};
  for (int turn = 0; turn < 6000; ++turn) ++counts.at(placement(sites));
  return counts;
}

TEST_CASE("each placement shares slabs out as its name says") {
  CHECK(tally("round-robin") == std::array{2000, 2000, 2000});
  const auto by_space = tally("free-space");
  CHECK(std::abs(by_space[0] - 1000) < 150);
  CHECK(std::abs(by_space[2] - 3000) < 150);
  const auto of_two = tally("two-choices");
  CHECK(of_two[0] == 0);
  CHECK(std::abs(of_two[2] - 4000) < 150);
}

TEST_CASE("a copy avoids its holders always, then their zones, then files") {
  std::mt19937 random(1);
  for (const std::string_view name : placement_names()) {
    const auto placement = make_placement(name, 1);
    for (int round = 0; round < 500; ++round) {
      std::vector<Candidate> sites;
      for (std::uint32_t node = 0; node < 4; ++node) {
        sites.push_back({node, random() % 4, std::array{"", "a", "b"}.at(random() % 3),
                         mib(random() % 100), random() % 2 == 0});
      }
      const auto holders = std::span(sites).first(random() % 4);
      const auto cost = [&](const Candidate& site) {
        const bool held = std::ranges::count(holders, site.identity, &Candidate::identity) > 0;
        return held ? 4 : 2 * int{shares_zone(site, holders)} + int{site.file_backed};
      };
      const auto chosen = place_copy(placement, sites, holders);
      REQUIRE((chosen ? cost(*chosen) : 4) == cost(std::ranges::min(sites, {}, cost)));
    }
  }
}

TEST_CASE("tiering brings the hottest back, and sends the coldest out only to make room") {
  const std::vector<SlabHeat> slabs{{1, Pages{5}, true},    {2, Pages{0}, true},
                                    {3, Pages{500}, true},  {4, Pages{200}, false},
                                    {5, Pages{900}, false}, {6, Pages{100}, false}};
  using Slabs = std::vector<std::uint32_t>;
  TierLimits limits{.moves = 4, .hot_reads = Pages{100}, .ram_room = 10, .file_room = 10};
  CHECK(plan_tiers(slabs, limits).to_ram == Slabs{5, 4});
  CHECK(plan_tiers(slabs, limits).to_file.empty());
  limits.ram_room = 0;
  CHECK(plan_tiers(slabs, limits).to_ram.empty());
  CHECK(plan_tiers(slabs, limits).to_file == Slabs{2, 1});
  limits.ram_room = 1;
  limits.moves = 2;
  CHECK(plan_tiers(slabs, limits).to_ram == Slabs{5});
  CHECK(plan_tiers(slabs, limits).to_file == Slabs{2});
}

}  // namespace
}  // namespace far
