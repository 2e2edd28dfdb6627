#include "policies/placement.h"

#include <array>
#include <map>
#include <random>
#include <tuple>

namespace far {
namespace {

using Candidates = std::span<const Candidate>;

/// Takes the node that has waited longest, which stays fair while the candidates keep changing.
Placement round_robin() {
  return [last_turn = std::map<std::uint32_t, std::uint64_t>(),
          turns = std::uint64_t{0}](Candidates nodes) mutable {
    const auto chosen = std::ranges::min_element(
        nodes, {}, [&](const Candidate& one) { return last_turn[one.node]; });
    last_turn[chosen->node] = ++turns;
    return static_cast<std::size_t>(chosen - nodes.begin());
  };
}

Placement by_free_space(std::uint64_t seed) {
  return [random = std::mt19937_64(seed)](Candidates nodes) mutable {
    std::vector<double> weights;
    for (const Candidate& one : nodes) weights.push_back(static_cast<double>(one.free.count) + 1);
    return std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random);
  };
}

Placement two_choices(std::uint64_t seed) {
  return [random = std::mt19937_64(seed)](Candidates nodes) mutable -> std::size_t {
    if (nodes.size() == 1) return 0;
    const std::size_t first = random() % nodes.size();
    const std::size_t second = (first + 1 + random() % (nodes.size() - 1)) % nodes.size();
    return nodes[second].free > nodes[first].free ? second : first;
  };
}

constexpr std::array<std::string_view, 3> kNames{"round-robin", "free-space", "two-choices"};

}  // namespace

std::span<const std::string_view> placement_names() { return kNames; }

Placement make_placement(std::string_view name, std::uint64_t seed) {
  if (name == "round-robin") return round_robin();
  if (name == "free-space") return by_free_space(seed);
  if (name == "two-choices") return two_choices(seed);
  return nullptr;
}

bool shares_zone(const Candidate& candidate, std::span<const Candidate> others) {
  return !candidate.zone.empty() &&
         std::ranges::count(others, candidate.zone, &Candidate::zone) > 0;
}

std::optional<Candidate> place_copy(const Placement& placement,
                                    std::span<const Candidate> candidates,
                                    std::span<const Candidate> holders) {
  const auto drawbacks = [&](const Candidate& candidate) {
    return std::tuple(shares_zone(candidate, holders), candidate.overflow, candidate.file_backed);
  };
  std::vector<Candidate> best;
  for (const Candidate& candidate : candidates) {
    if (std::ranges::count(holders, candidate.identity, &Candidate::identity) > 0) continue;
    if (!best.empty() && drawbacks(candidate) < drawbacks(best.front())) best.clear();
    if (best.empty() || drawbacks(candidate) == drawbacks(best.front())) best.push_back(candidate);
  }
  if (best.empty()) return std::nullopt;
  return best[placement(best)];
}

TierPlan plan_tiers(std::vector<SlabHeat> slabs, const TierLimits& limits) {
  std::ranges::sort(slabs, {},
                    [](const SlabHeat& heat) { return std::pair(heat.reads, heat.slab); });
  TierPlan plan;
  std::size_t room_wanted = 1;
  for (auto heat = slabs.rbegin(); heat != slabs.rend() && heat->reads > limits.hot_reads; ++heat) {
    if (heat->in_ram) continue;
    ++room_wanted;
    if (plan.to_ram.size() < std::min(limits.moves, limits.ram_room)) {
      plan.to_ram.push_back(heat->slab);
    }
  }
  const std::size_t leaving = std::min({room_wanted - std::min(room_wanted, limits.ram_room),
                                        limits.moves - plan.to_ram.size(), limits.file_room});
  for (const SlabHeat& heat : slabs) {
    if (plan.to_file.size() == leaving || heat.reads > limits.hot_reads) break;
    if (heat.in_ram) plan.to_file.push_back(heat.slab);
  }
  return plan;
}

}  // namespace far
