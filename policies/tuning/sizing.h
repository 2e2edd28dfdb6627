#pragma once

#include <optional>
#include <vector>

#include "base/units.h"

/// Dividing a budget among sections, phase by phase.
namespace far::tuning {

/// One size that a section could have during one phase.
struct Option {
  Pages size;
  double stall = 0;
  /// How many of its pages would then be local.
  double held = 0;
};

/// What one section asks of one phase.
struct SizeRequest {
  /// By rising size; never empty.
  std::vector<Option> options;
  /// The estimated accesses to its pages; zero if the phase does not use it.
  double accesses = 0;
  /// To bring in each page that it holds beyond what it held in the phase before.
  double move_cost = 0;
};

struct Change {
  std::size_t from = 0;
  std::size_t to = 0;
  int count = 0;
};

struct SizingProblem {
  /// The smallest options of any phase fit in it.
  Pages budget;
  /// For each phase, and in it for each section.
  std::vector<std::vector<SizeRequest>> phases;
  std::vector<Change> changes;
};

/// The option that is taken, for each phase and section.
using Sizing = std::vector<std::vector<std::size_t>>;

/// The stall of the options and of the moves between them.
double predicted_stall(const SizingProblem& problem, const Sizing& sizing);

/// The sizing of least predicted stall, or nothing if the problem is too large or too hard.
std::optional<Sizing> size_by_integer_program(const SizingProblem& problem);

/// A knapsack for each phase, which takes sections by accesses^α / size^β, and halves one that does
/// not fit. What room is left keeps pages that a move would otherwise bring back.
Sizing size_greedily(const SizingProblem& problem);

}  // namespace far::tuning
