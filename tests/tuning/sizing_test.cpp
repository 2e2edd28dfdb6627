#include <algorithm>
#include <cmath>
#include <numeric>

#include "policies/tuning/sizing.h"
#include "tests/support/catch.h"
#include "tests/tuning/sketch.h"

namespace far::tuning {
namespace {

SizingProblem random_problem(Dice& dice, std::size_t phases, std::size_t sections) {
  SizingProblem problem{.budget = Pages{sections * 10 + dice.below(2000)}};
  problem.phases.assign(phases, std::vector<SizeRequest>(sections));
  for (std::vector<SizeRequest>& claims : problem.phases) {
    for (SizeRequest& claim : claims) {
      const bool idle = dice.below(3) == 0;
      claim = {.accesses = idle ? 0 : 1 + dice.fraction(), .move_cost = dice.fraction() / 1000};
      Pages size{10};
      for (double stall = idle ? 0 : 1; claim.options.size() < 3; stall *= dice.fraction()) {
        claim.options.push_back({size, stall, amount(size)});
        size += Pages{1 + dice.below(600)};
      }
    }
  }
  for (std::size_t phase = 1; phase < phases; ++phase) {
    problem.changes.push_back({phase - 1, phase, 1 + static_cast<int>(dice.below(3))});
  }
  return problem;
}

bool fits(const SizingProblem& problem, const Sizing& sizing) {
  for (std::size_t phase = 0; phase < problem.phases.size(); ++phase) {
    Pages total;
    for (std::size_t section = 0; section < sizing[phase].size(); ++section) {
      total += problem.phases[phase][section].options.at(sizing[phase][section]).size;
    }
    if (total > problem.budget) return false;
  }
  return true;
}

/// Counts through every sizing.
double least_stall(const SizingProblem& problem) {
  Sizing sizing(problem.phases.size(), std::vector<std::size_t>(problem.phases.front().size()));
  double least = INFINITY;
  for (bool carry = false; !carry;) {
    if (fits(problem, sizing)) least = std::min(least, predicted_stall(problem, sizing));
    carry = true;
    for (auto& options : sizing) {
      for (std::size_t& option : options) {
        if (carry) carry = (option = (option + 1) % 3) == 0;
      }
    }
  }
  return least;
}

TEST_CASE("the integer program finds the least stall that fits, and the knapsack fits too") {
  Dice dice(GENERATE(range(1, 31)));
  const SizingProblem problem = random_problem(dice, 1 + dice.below(2), 2 + dice.below(2));
  const std::optional<Sizing> exact = size_by_integer_program(problem);
  REQUIRE(exact);
  CHECK(fits(problem, *exact));
  CHECK(predicted_stall(problem, *exact) <= least_stall(problem) * 1.002 + 1e-9);
  CHECK(fits(problem, size_greedily(problem)));
}

TEST_CASE("a problem too large for the integer program is left to the knapsack") {
  Dice dice(1);
  const SizingProblem problem = random_problem(dice, 40, 12);
  CHECK_FALSE(size_by_integer_program(problem));
  CHECK(fits(problem, size_greedily(problem)));
}

TEST_CASE("the knapsack takes the densest first, and halves what does not fit") {
  const auto claim = [](std::uint64_t size, double accesses) {
    return SizeRequest{{{Pages{1}}, {Pages{size / 4}}, {Pages{size / 2}}, {Pages{size}}}, accesses};
  };
  const SizingProblem problem{Pages{1000}, {{claim(1600, 9000), claim(400, 8000)}}};
  CHECK(size_greedily(problem) == Sizing{{1, 3}});
}

}  // namespace
}  // namespace far::tuning
