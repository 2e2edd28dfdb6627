#pragma once

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>

#include "compiler/plugin/nests.h"

namespace far::compiler {

/// The part of a nest that its scout keeps: what the scattered loads' addresses depend on, and the
/// branches that lead to them.
class Slice {
 public:
  /// Marks the sites whose values it needs.
  Slice(Nest& nest, const Analyses& analyses, const llvm::PostDominatorTree& post_dominators);

  /// In an order that does not change from one build to the next.
  const llvm::SetVector<llvm::Value*>& values() const { return values_; }
  bool has(llvm::Value* value) const { return values_.contains(value); }
  /// Whether the scout can work out an instruction of the nest. Any other is unknown to it.
  bool can_compute(const llvm::Instruction& instruction) const;
  /// The number of the site at which the scout looks, for a load or a copy.
  std::optional<std::size_t> looked_at(const llvm::Instruction& instruction) const;
  /// Where the scout goes from a block without testing anything, or null.
  llvm::BasicBlock* shortcut_from(llvm::BasicBlock* block) const;
  /// Whether a value can never be known.
  bool is_opaque(llvm::Value* value) const;

  /// The scout writes no memory. But where the loop keeps a variable at a fixed address, such as a
  /// queue's head, the scout keeps a copy. This names it, for a load or a store of one.
  using Variable = std::pair<const llvm::SCEV*, llvm::Type*>;
  std::optional<Variable> variable_of(llvm::Instruction& instruction) const;

 private:
  void need(llvm::Value* value);
  void follow(llvm::Instruction& instruction);
  llvm::BasicBlock* find_shortcut(llvm::BasicBlock* block) const;
  /// Whether any value that `start` is computed from passes the test.
  bool depends_on(llvm::Value* start, llvm::function_ref<bool(llvm::Instruction&)> test) const;

  Nest& nest_;
  const Analyses& analyses_;
  const llvm::PostDominatorTree& post_dominators_;
  llvm::SetVector<llvm::Value*> values_;
  std::size_t followed_ = 0;
  llvm::DenseMap<const llvm::Instruction*, std::size_t> looks_;
  llvm::DenseMap<const llvm::Instruction*, Variable> variables_;
  /// Those with anything to do.
  llvm::SmallPtrSet<const llvm::BasicBlock*, 16> busy_blocks_;
  llvm::SmallPtrSet<const llvm::BasicBlock*, 16> testing_blocks_;
};

/// What a branch or a switch tests, or null.
llvm::Value* condition_of(llvm::BasicBlock& block);

}  // namespace far::compiler
