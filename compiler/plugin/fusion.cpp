#include "compiler/plugin/fusion.h"

#include <llvm/Analysis/ValueTracking.h>

#include "compiler/plugin/nests.h"

namespace far::compiler {

using namespace llvm;

namespace {

/// The accesses of a loop that is one block with no barrier.
std::optional<std::vector<Access>> plain_accesses(const Loop& loop, const Analyses& analyses) {
  if (loop.getNumBlocks() != 1 || !loop.isLoopSimplifyForm() || loop.getExitBlock() == nullptr ||
      !isa<BranchInst>(loop.getHeader()->getTerminator())) {
    return {};
  }
  std::vector<Access> accesses;
  for (Instruction& instruction : *loop.getHeader()) {
    const auto its_own = accesses_of(instruction);
    if (its_own.empty() && instruction.mayReadOrWriteMemory()) return {};
    if (is_barrier(instruction, analyses.library)) return {};
    append_range(accesses, its_own);
  }
  return accesses.size() <= loops::kMostSites / 2 ? std::optional(accesses) : std::nullopt;
}

/// A pair of loops, and the blocks that lead straight from the first to the second.
struct Pair {
  Loop& first;
  Loop& second;
  SmallVector<BasicBlock*> between;
};

std::optional<Pair> pair_from(Loop& first, const LoopInfo& loops) {
  SmallVector<BasicBlock*> between;
  for (BasicBlock* block = first.getExitBlock(); block != nullptr;
       block = block->getSingleSuccessor()) {
    if (Loop* second = loops.getLoopFor(block); loops.isLoopHeader(block)) {
      if (second->getParentLoop() != first.getParentLoop()) return {};
      return Pair{first, *second, between};
    }
    if (block->getSinglePredecessor() == nullptr) return {};
    between.push_back(block);
  }
  return {};
}

/// What has to move from between the loops to before them, in order. Nothing, if that cannot be.
std::optional<SmallVector<Instruction*>> find_hoisted(const Pair& pair) {
  SmallPtrSet<Instruction*, 8> needed;
  for (SmallVector<Instruction*> pending(make_pointer_range(*pair.second.getHeader()));
       !pending.empty();) {
    for (Value* operand : pending.pop_back_val()->operands()) {
      auto* source = dyn_cast<Instruction>(operand);
      if (source == nullptr) continue;
      if (pair.first.contains(source)) return {};
      if (is_contained(pair.between, source->getParent()) && needed.insert(source).second)
        pending.push_back(source);
    }
  }
  SmallVector<Instruction*> hoisted;
  for (BasicBlock* block : pair.between) {
    for (Instruction& instruction : *block) {
      if (instruction.mayReadOrWriteMemory() || instruction.mayHaveSideEffects()) return {};
      if (!needed.contains(&instruction)) continue;
      if (!isSafeToSpeculativelyExecute(&instruction)) return {};
      hoisted.push_back(&instruction);
    }
  }
  return hoisted;
}

bool are_independent(const Pair& pair, const Analyses& analyses) {
  const auto first = plain_accesses(pair.first, analyses);
  const auto second = plain_accesses(pair.second, analyses);
  if (!first || !second) return false;
  const SCEV* count = analyses.evolution.getBackedgeTakenCount(&pair.first);
  if (isa<SCEVCouldNotCompute>(count) ||
      count != analyses.evolution.getBackedgeTakenCount(&pair.second))
    return false;
  return none_of(*first, [&](const Access& one) {
    return any_of(*second, [&](const Access& other) {
      return (one.site.is_store || other.site.is_store) &&
             may_overlap(one, other, analyses.aliases);
    });
  });
}

void fuse(const Pair& pair, ArrayRef<Instruction*> hoisted) {
  BasicBlock* body = pair.first.getHeader();
  BasicBlock* before = pair.first.getLoopPreheader();
  BasicBlock* emptied = pair.second.getHeader();
  BasicBlock* after = pair.second.getExitBlock();
  for (Instruction* instruction : hoisted) instruction->moveBefore(before->getTerminator());
  emptied->replacePhiUsesWith(pair.between.back(), before);
  emptied->replacePhiUsesWith(emptied, body);
  for (PHINode& phi : make_early_inc_range(emptied->phis()))
    phi.moveBefore(*body, body->getFirstNonPHIIt());
  body->splice(body->getTerminator()->getIterator(), emptied, emptied->begin(),
               emptied->getTerminator()->getIterator());
  emptied->getTerminator()->eraseFromParent();
  BranchInst::Create(after, emptied);
}

}  // namespace

bool fuse_a_pair(const Analyses& analyses) {
  for (Loop* first : analyses.loops.getLoopsInPreorder()) {
    const std::optional<Pair> pair =
        first->isInnermost() ? pair_from(*first, analyses.loops) : std::nullopt;
    if (!pair || !are_independent(*pair, analyses)) continue;
    const auto hoisted = find_hoisted(*pair);
    if (!hoisted || !has_scattered_access(pair->first, analyses) ||
        !has_scattered_access(pair->second, analyses))
      continue;
    report_done(pair->second, "fused with the loop before it", analyses.remarks);
    fuse(*pair, *hoisted);
    return true;
  }
  return false;
}

}  // namespace far::compiler
