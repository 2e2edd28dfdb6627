#include "policies/placement.h"

#include <array>
#include <map>
#include <random>
#include <tuple>

namespace far {
namespace {

/// Takes the node that has waited longest, which stays fair while the candidates keep changing.
class RoundRobin final : public Placement {
 public:
  std::size_t choose(std::span<const Candidate> candidates) override {
    const auto chosen = std::ranges::min_element(
        candidates, {}, [&](const Candidate& candidate) { return turn_[candidate.node]; });
    turn_[chosen->node] = ++turns_;
    return static_cast<std::size_t>(chosen - candidates.begin());
  }

 private:
  std::map<std::uint32_t, std::uint64_t> turn_;
  std::uint64_t turns_ = 0;
};

class ByFreeSpace final : public Placement {
 public:
  explicit ByFreeSpace(std::uint64_t seed) : random_(seed) {}

  std::size_t choose(std::span<const Candidate> candidates) override {
    std::vector<double> weights;
    for (const Candidate& candidate : candidates)
      weights.push_back(static_cast<double>(candidate.free.count) + 1);
    return std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_);
  }

 private:
  std::mt19937_64 random_;
};

class TwoChoices final : public Placement {
 public:
  explicit TwoChoices(std::uint64_t seed) : random_(seed) {}

  std::size_t choose(std::span<const Candidate> candidates) override {
    if (candidates.size() == 1) return 0;
    const std::size_t first = random_() % candidates.size();
    const std::size_t second =
        (first + 1 + random_() % (candidates.size() - 1)) % candidates.size();
    return candidates[second].free > candidates[first].free ? second : first;
  }

 private:
  std::mt19937_64 random_;
};

constexpr std::array<std::string_view, 3> kNames{"round-robin", "free-space", "two-choices"};

}  // namespace

std::span<const std::string_view> placement_names() { return kNames; }

std::unique_ptr<Placement> make_placement(std::string_view name, std::uint64_t seed) {
  if (name == "round-robin") return std::make_unique<RoundRobin>();
  if (name == "free-space") return std::make_unique<ByFreeSpace>(seed);
  if (name == "two-choices") return std::make_unique<TwoChoices>(seed);
  return nullptr;
}

bool shares_zone(const Candidate& candidate, std::span<const Candidate> others) {
  return !candidate.zone.empty() &&
         std::ranges::count(others, candidate.zone, &Candidate::zone) > 0;
}

std::optional<Candidate> place_copy(Placement& placement, std::span<const Candidate> candidates,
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
  return best[placement.choose(best)];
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
