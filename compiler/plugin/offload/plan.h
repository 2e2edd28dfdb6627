#pragma once

#include <llvm/ADT/SetVector.h>
#include <llvm/Support/Error.h>

#include "compiler/plugin/accesses.h"
#include "proto/offload_kernel.h"

/// Finds out whether a loop can become a kernel, as proto/offload_kernel.h describes one.
namespace far::compiler {

struct OffloadPlan {
  struct Stream {
    const llvm::SCEV* first;
    const llvm::SCEV* step;
    std::uint64_t size;
  };

  bool is_walk() const { return count == nullptr; }

  llvm::Loop* loop = nullptr;
  offload::Shape shape;
  llvm::SmallVector<llvm::PHINode*> state;
  /// For each of the state; null unless it is an induction.
  llvm::SmallVector<const llvm::SCEV*> steps;
  /// Values from outside the loop, and `hoisted` loads.
  llvm::SetVector<llvm::Value*> inputs;
  /// They read the same place in every iteration, and are made once, before the loop.
  llvm::SmallPtrSet<llvm::Instruction*, 4> hoisted;
  llvm::SmallVector<Access> stores;
  /// Instructions whose partial results may overflow, though the whole does not.
  llvm::SmallVector<llvm::Instruction*> partial;
  llvm::SetVector<llvm::Function*> callees;
  // Of a scan.
  const llvm::SCEV* count = nullptr;
  llvm::SmallVector<Stream> streams;
  /// Blocks whose exit is not taken within `count` iterations.
  llvm::SmallVector<llvm::BasicBlock*> counted_exits;
  /// Whether it does only a few operations for each load.
  bool computes_little = false;
  bool has_fast_math = false;
};

/// The error says why not, to follow "not offloaded: ".
llvm::Expected<OffloadPlan> plan_offload(llvm::Loop& loop, const Analyses& analyses);

/// Whether it is only a hint, which a kernel leaves out.
bool is_ignorable(const llvm::Instruction& instruction);
/// Whether the use is of a constant table, which an image can hold a copy of.
bool is_table_use(const llvm::Use& use);

}  // namespace far::compiler
