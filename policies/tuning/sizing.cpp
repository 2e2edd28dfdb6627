#include "policies/tuning/sizing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace far::tuning {
namespace {

// With β below α, of two sections that are equally dense the busier goes first.
constexpr double kAlpha = 1;
constexpr double kBeta = 0.9;

/// The largest option of at most `size`, or else the smallest.
std::size_t option_within(const SizeRequest& claim, Pages size) {
  std::size_t option = 0;
  while (option + 1 < claim.options.size() && claim.options[option + 1].size <= size) ++option;
  return option;
}

std::vector<std::size_t> pack(const std::vector<SizeRequest>& claims, Pages budget) {
  const auto worth = [&](std::size_t section) {
    const SizeRequest& claim = claims[section];
    return std::pow(claim.accesses, kAlpha) /
           std::pow(static_cast<double>(claim.options.back().size.count), kBeta);
  };
  std::vector<std::size_t> order(claims.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, worth);

  for (const SizeRequest& claim : claims) budget -= claim.options.front().size;
  std::vector<std::size_t> taken(claims.size());
  for (const std::size_t section : order) {
    const SizeRequest& claim = claims[section];
    budget += claim.options.front().size;
    Pages wanted = claim.options.back().size;
    while (wanted > budget) wanted = wanted / 2;
    taken[section] = option_within(claim, wanted);
    budget -= claim.options[taken[section]].size;
  }
  return taken;
}

}  // namespace

double predicted_stall(const SizingProblem& problem, const Sizing& sizing) {
  const auto taken = [&](std::size_t phase, std::size_t section) {
    return problem.phases[phase][section].options[sizing[phase][section]];
  };
  double stall = 0;
  for (std::size_t section = 0; section < problem.phases.front().size(); ++section) {
    for (std::size_t phase = 0; phase < problem.phases.size(); ++phase) {
      stall += taken(phase, section).stall;
    }
    for (const Change& change : problem.changes) {
      const double moved = taken(change.to, section).held - taken(change.from, section).held;
      stall += std::max(moved, 0.0) * change.count * problem.phases[change.to][section].move_cost;
    }
  }
  return stall;
}

Sizing size_greedily(const SizingProblem& problem) {
  Sizing sizing;
  for (const auto& claims : problem.phases) sizing.push_back(pack(claims, problem.budget));
  // An idle section keeps only as much as saves more in moves than it costs.
  for (std::size_t phase = 0; phase < sizing.size(); ++phase) {
    for (std::size_t section = 0; section < sizing[phase].size(); ++section) {
      std::size_t& option = sizing[phase][section];
      for (; problem.phases[phase][section].accesses == 0 && option > 0; --option) {
        Sizing smaller = sizing;
        --smaller[phase][section];
        if (predicted_stall(problem, smaller) > predicted_stall(problem, sizing)) break;
      }
    }
  }
  return sizing;
}

}  // namespace far::tuning
