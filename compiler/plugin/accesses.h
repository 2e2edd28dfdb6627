#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/Analysis/AliasAnalysis.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/OptimizationRemarkEmitter.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>

#include "proto/compiled_loops.h"

/// What single instructions do to memory.
namespace far::compiler {

inline constexpr const char* kPassName = "far-cc";

/// Of one function.
struct Analyses {
  llvm::LoopInfo& loops;
  llvm::DominatorTree& dominators;
  llvm::ScalarEvolution& evolution;
  llvm::AAResults& aliases;
  llvm::TargetLibraryInfo& library;
  llvm::OptimizationRemarkEmitter& remarks;
};

/// A load, a store, or one side of a short copy or fill.
struct Access {
  llvm::Instruction* instruction;
  unsigned operand;
  loops::Site site;
  /// It is irregular because each address comes from what was at the one before.
  bool is_chained = false;
  /// Its next address is likely in the same line, so one lookup serves many.
  bool stays_near = false;

  llvm::Value* pointer() const { return instruction->getOperand(operand); }
};

/// Those that can be redirected, with any read first. Their walks are not yet known.
llvm::SmallVector<Access, 2> accesses_of(llvm::Instruction& instruction);

/// Whether it may touch memory in some other way, order memory, or not return. No line can be held
/// across it.
bool is_barrier(llvm::Instruction& instruction, const llvm::TargetLibraryInfo& library);

/// Finds out how the access moves through memory while `root` runs.
void classify(Access& access, const llvm::Loop& root, const Analyses& analyses);

/// In any two iterations.
bool may_overlap(const Access& one, const Access& other, llvm::AAResults& aliases);

/// The constant step of an address in `loop`, if it has one.
std::optional<std::int64_t> stride_in(const llvm::SCEV* address, const llvm::Loop& loop,
                                      llvm::ScalarEvolution& evolution);

}  // namespace far::compiler
