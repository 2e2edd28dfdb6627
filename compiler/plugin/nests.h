#pragma once

#include <vector>

#include "compiler/plugin/accesses.h"

/// Chooses the loops that are to go by lines, and the lines that suit them.
namespace far::compiler {

/// A loop with all the loops inside it, which one strip can span.
struct Nest {
  llvm::Loop* root;
  /// Every access, in the order of the sites' numbers.
  std::vector<Access> accesses;
  std::vector<llvm::Instruction*> barriers;
  /// How many lines an iteration uses at once.
  unsigned lines_alive = 0;
  loops::Note note;
};

/// How many instructions may lie in nests, since their two other forms take about three times as
/// long to compile as they do. It is for a whole module.
struct Allowance {
  Allowance(const llvm::Module& module, bool is_profiled);

  unsigned for_one;
  unsigned for_all;
};

/// Also reports why each loop outside them is left to paging.
std::vector<Nest> choose_nests(Allowance& allowance, const Analyses& analyses);

/// Whether it has an access that could go by lines.
bool has_scattered_access(const llvm::Loop& loop, const Analyses& analyses);

void report_left(const llvm::Loop& loop, const llvm::Twine& reason,
                 llvm::OptimizationRemarkEmitter& remarks);
void report_done(const llvm::Loop& loop, const llvm::Twine& what,
                 llvm::OptimizationRemarkEmitter& remarks);
/// Says what is done for each loop of the nest.
void report(const Nest& nest, const Analyses& analyses);

}  // namespace far::compiler
