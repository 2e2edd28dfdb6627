#include "compiler/plugin/range_hints.h"

#include <llvm/Analysis/DomTreeUpdater.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/ScalarEvolutionExpander.h>

#include "compiler/plugin/runtime_calls.h"

namespace far::compiler {

using namespace llvm;

namespace {

constexpr std::size_t kMostRanges = 4;

struct Range {
  const SCEV* start;
  const SCEV* size;
};

struct Hint {
  Instruction* before;
  std::size_t call;
  Range range;
  /// It holds only if the range overlaps none of these.
  SmallVector<Range, kMostRanges> reads;
};

class HintFinder {
 public:
  explicit HintFinder(const Analyses& analyses)
      : analyses_(analyses), evolution_(analyses.evolution) {}

  std::optional<Hint> overwrite_by(MemIntrinsic& block) const {
    if (block.isVolatile() || block.getDestAddressSpace() != 0 ||
        !block.getLength()->getType()->isIntegerTy(64))
      return {};
    const SCEV* size = evolution_.getSCEV(block.getLength());
    if (!may_be_long(size)) return {};
    // As they are, so that nothing is computed twice.
    const auto range_at = [&](Value* start) {
      return Range{evolution_.getUnknown(start), evolution_.getUnknown(block.getLength())};
    };
    Hint hint{&block, offsetof(loops::Runtime, overwrite), range_at(block.getRawDest())};
    if (auto* copy = dyn_cast<MemTransferInst>(&block)) {
      if (copy->getSourceAddressSpace() != 0) return {};
      hint.reads.push_back(range_at(copy->getRawSource()));
    }
    return hint;
  }

  SmallVector<Hint> overwrites_by(Loop& loop) const {
    if (!loop.isInnermost() || !is_counted(loop)) return {};
    std::vector<Access> accesses;
    for (BasicBlock* block : loop.blocks()) {
      for (Instruction& instruction : *block) {
        if (is_barrier(instruction, analyses_.library)) return {};
        append_range(accesses, accesses_of(instruction));
      }
    }
    SmallVector<Hint> hints;
    for (const Access& store : accesses) {
      if (accesses.size() > loops::kMostSites || hints.size() == kMostRanges) break;
      if (auto hint = overwrite_by(store, accesses, loop)) hints.push_back(*hint);
    }
    return hints;
  }

  SmallVector<Hint> scans_by(Loop& loop) const {
    if (!is_counted(loop)) return {};
    SmallVector<Hint> hints;
    for (BasicBlock* block : loop.blocks()) {
      for (Instruction& instruction : *block) {
        if (!isa<LoadInst>(instruction) || hints.size() == kMostRanges) continue;
        const auto accesses = accesses_of(instruction);
        const auto range = accesses.empty() ? std::nullopt : range_of(accesses.front(), loop);
        if (!range || !may_be_long(range->size)) continue;
        const auto is_same_array = [&](const Hint& any) {
          return evolution_.getPointerBase(any.range.start) ==
                 evolution_.getPointerBase(range->start);
        };
        if (none_of(hints, is_same_array))
          hints.push_back(
              {loop.getLoopPreheader()->getTerminator(), offsetof(loops::Runtime, scan), *range});
      }
    }
    return hints;
  }

 private:
  bool is_counted(const Loop& loop) const {
    return loop.isLoopSimplifyForm() && loop.getExitingBlock() == loop.getLoopLatch() &&
           !isa<SCEVCouldNotCompute>(evolution_.getBackedgeTakenCount(&loop));
  }
  bool may_be_long(const SCEV* size) const {
    return evolution_.getUnsignedRangeMax(size).uge(loops::kShortestHintedRange);
  }

  /// All that an access covers, if it stays where it is or moves forwards in every loop.
  std::optional<Range> range_of(const Access& access, const Loop& loop) const {
    Type* word = Type::getInt64Ty(access.instruction->getContext());
    Range range{evolution_.getSCEV(access.pointer()),
                evolution_.getConstant(word, access.site.size)};
    while (!evolution_.isLoopInvariant(range.start, &loop)) {
      const auto* walk = dyn_cast<SCEVAddRecExpr>(range.start);
      if (walk == nullptr || !walk->isAffine() || !is_counted(*walk->getLoop())) return {};
      const SCEV* step = walk->getStepRecurrence(evolution_);
      const SCEV* steps = evolution_.getBackedgeTakenCount(walk->getLoop());
      // Only a scan, where a mistake is harmless, gets beyond an innermost loop.
      const bool is_forwards = evolution_.isKnownPositive(step) || !walk->getLoop()->isInnermost();
      if (!is_forwards || evolution_.getTypeSizeInBits(steps->getType()) > 64) return {};
      range = {walk->getStart(),
               evolution_.getAddExpr(
                   range.size,
                   evolution_.getMulExpr(step, evolution_.getNoopOrZeroExtend(steps, word)))};
    }
    const SCEVExpander expander(evolution_, access.instruction->getDataLayout(), "far");
    const Instruction* before = loop.getLoopPreheader()->getTerminator();
    if (!evolution_.isLoopInvariant(range.size, &loop) ||
        !expander.isSafeToExpandAt(range.start, before) ||
        !expander.isSafeToExpandAt(range.size, before)) {
      return {};
    }
    return range;
  }

  std::optional<Hint> overwrite_by(const Access& store, ArrayRef<Access> accesses,
                                   Loop& loop) const {
    if (!store.site.is_store ||
        stride_in(evolution_.getSCEV(store.pointer()), loop, evolution_) != store.site.size ||
        !analyses_.dominators.dominates(store.instruction->getParent(), loop.getLoopLatch())) {
      return {};
    }
    const auto range = range_of(store, loop);
    if (!range || !may_be_long(range->size)) return {};
    Hint hint{loop.getLoopPreheader()->getTerminator(), offsetof(loops::Runtime, overwrite),
              *range};
    for (const Access& load : accesses) {
      if (load.site.is_store || !may_overlap(load, store, analyses_.aliases)) continue;
      const auto read = range_of(load, loop);
      if (!read || hint.reads.size() == kMostRanges ||
          evolution_.getPointerBase(read->start) == evolution_.getPointerBase(range->start)) {
        return {};
      }
      hint.reads.push_back(*read);
    }
    return hint;
  }

  const Analyses& analyses_;
  ScalarEvolution& evolution_;
};

void write_hint(const Hint& hint, const Analyses& analyses) {
  DomTreeUpdater updater(analyses.dominators, DomTreeUpdater::UpdateStrategy::Eager);
  SCEVExpander expander(analyses.evolution, hint.before->getDataLayout(), "far", false);
  IRBuilder<> builder(hint.before);
  const auto expand = [&](const SCEV* expression) {
    Value* value = expander.expandCodeFor(expression, nullptr, builder.GetInsertPoint());
    return builder.CreateFreeze(builder.CreateBitOrPointerCast(value, builder.getInt64Ty()));
  };
  const auto go_on_if = [&](Value* condition) {
    builder.SetInsertPoint(SplitBlockAndInsertIfThen(condition, builder.GetInsertPoint(), false,
                                                     seldom(builder.getContext()), &updater,
                                                     &analyses.loops));
  };
  Value* size = expand(hint.range.size);
  go_on_if(builder.CreateICmpUGE(size, builder.getInt64(loops::kShortestHintedRange)));
  Value* start = expand(hint.range.start);
  Value* holds = has_runtime(builder);
  for (const Range& read : hint.reads) {
    Value* other = expand(read.start);
    holds = builder.CreateAnd(holds, builder.CreateICmpUGE(builder.CreateSub(other, start), size));
    holds = builder.CreateAnd(
        holds, builder.CreateICmpUGE(builder.CreateSub(start, other), expand(read.size)));
  }
  go_on_if(holds);
  call_runtime(builder, hint.call, builder.getVoidTy(), {start, size});
}

}  // namespace

bool add_range_hints(Function& function, ArrayRef<Nest> nests, bool is_profiled,
                     const Analyses& analyses) {
  const auto is_in_nest = [&](const BasicBlock* block) {
    return any_of(nests, [&](const Nest& nest) { return nest.root->contains(block); });
  };
  const HintFinder finder(analyses);
  SmallVector<Hint> hints;
  for (Loop* loop : analyses.loops.getLoopsInPreorder()) {
    if (is_in_nest(loop->getHeader())) continue;
    const auto add = [&](ArrayRef<Hint> found, const char* what) {
      if (!found.empty()) report_done(*loop, what, analyses.remarks);
      append_range(hints, found);
    };
    add(finder.overwrites_by(*loop), "a range that it overwrites is not fetched");
    if (is_profiled && loop->isOutermost())
      add(finder.scans_by(*loop), "a range that it reads is fetched in long lines");
  }
  for (Instruction& instruction : instructions(function)) {
    auto* block = dyn_cast<MemIntrinsic>(&instruction);
    if (block == nullptr || is_in_nest(block->getParent())) continue;
    if (const auto hint = finder.overwrite_by(*block)) {
      analyses.remarks.emit([&] {
        return OptimizationRemark(kPassName, "Done", block)
               << "a range that it overwrites is not fetched";
      });
      hints.push_back(*hint);
    }
  }
  for (const Hint& hint : hints) write_hint(hint, analyses);
  return !hints.empty();
}

}  // namespace far::compiler
