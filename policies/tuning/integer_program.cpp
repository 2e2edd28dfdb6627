#include <Cbc_C_Interface.h>

#include <algorithm>
#include <memory>

#include "policies/tuning/sizing.h"

namespace far::tuning {
namespace {

constexpr int kMostChoices = 1200;
/// The solver's tolerances suit figures near one, so it is given shares of the budget and these.
constexpr double kMilliseconds = 1000;

class Row {
 public:
  void add(int column, double weight) {
    columns_.push_back(column);
    weights_.push_back(weight);
  }
  /// `sense` is 'L' for at most, and 'E' for exactly.
  void require(Cbc_Model* model, char sense, double bound) const {
    Cbc_addRow(model, "", static_cast<int>(columns_.size()), columns_.data(), weights_.data(),
               sense, bound);
  }

 private:
  std::vector<int> columns_;
  std::vector<double> weights_;
};

/// A binary for each option, and a continuous variable for the pages that each change moves in.
class Program {
 public:
  explicit Program(const SizingProblem& problem)
      : problem_(problem), budget_(static_cast<double>(problem.budget.count)) {
    for (const std::vector<SizeRequest>& claims : problem.phases) add_phase(claims);
    for (const Change& change : problem.changes) {
      for (std::size_t section = 0; section < problem.phases.front().size(); ++section) {
        add_move(change, section);
      }
    }
  }

  std::optional<Sizing> solve() {
    // A limit on nodes, unlike one on time, gives the same answer on every machine.
    for (const auto& [name, value] :
         {std::pair{"log", "0"}, {"slog", "0"}, {"ratio", "0.001"}, {"maxNodes", "500"}}) {
      Cbc_setParameter(model_.get(), name, value);
    }
    Cbc_solve(model_.get());
    const double* values = Cbc_bestSolution(model_.get());
    if (values == nullptr) return {};
    Sizing sizing(problem_.phases.size());
    for (std::size_t phase = 0; phase < sizing.size(); ++phase) {
      Pages total;
      for (std::size_t section = 0; section < first_columns_[phase].size(); ++section) {
        const std::vector<Option>& options = problem_.phases[phase][section].options;
        const double* first = values + first_columns_[phase][section];
        sizing[phase].push_back(std::max_element(first, first + options.size()) - first);
        total += options[sizing[phase].back()].size;
      }
      if (total > problem_.budget) return {};
    }
    return sizing;
  }

 private:
  int add_column(double seconds, bool is_binary) {
    Cbc_addCol(model_.get(), "", 0, 1, seconds * kMilliseconds, is_binary ? 1 : 0, 0, nullptr,
               nullptr);
    return columns_++;
  }

  void add_phase(const std::vector<SizeRequest>& claims) {
    std::vector<int>& firsts = first_columns_.emplace_back();
    Row fit;
    for (const SizeRequest& claim : claims) {
      firsts.push_back(columns_);
      Row one_option;
      for (const Option& option : claim.options) {
        const int column = add_column(option.stall, true);
        one_option.add(column, 1);
        fit.add(column, static_cast<double>(option.size.count) / budget_);
      }
      one_option.require(model_.get(), 'E', 1);
    }
    fit.require(model_.get(), 'L', 1);
  }

  void add_move(const Change& change, std::size_t section) {
    const double cost = problem_.phases[change.to][section].move_cost * change.count * budget_;
    Row growth;
    growth.add(add_column(cost, false), -1);
    for (const auto& [phase, sign] : {std::pair{change.to, 1.0}, {change.from, -1.0}}) {
      int column = first_columns_[phase][section];
      for (const Option& option : problem_.phases[phase][section].options) {
        growth.add(column++, sign * option.held / budget_);
      }
    }
    growth.require(model_.get(), 'L', 0);
  }

  const SizingProblem& problem_;
  double budget_;
  std::unique_ptr<Cbc_Model, decltype(&Cbc_deleteModel)> model_{Cbc_newModel(), Cbc_deleteModel};
  std::vector<std::vector<int>> first_columns_;
  int columns_ = 0;
};

}  // namespace

std::optional<Sizing> size_by_integer_program(const SizingProblem& problem) {
  std::size_t choices = 0;
  for (const std::vector<SizeRequest>& claims : problem.phases) {
    for (const SizeRequest& claim : claims) choices += claim.options.size();
  }
  if (choices > kMostChoices) return {};
  return Program(problem).solve();
}

}  // namespace far::tuning
