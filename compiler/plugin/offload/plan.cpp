#include "compiler/plugin/offload/plan.h"

#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/ScalarEvolutionExpander.h>

#include "compiler/plugin/offload/reductions.h"
#include "compiler/plugin/rounding.h"
#include "proto/offload_slices.h"

namespace far::compiler {

using namespace llvm;

namespace {

constexpr unsigned kMostInstructions = 1000;
/// A loop that computes little has no more than these for itself, and these for each load.
constexpr unsigned kOperationsOfLoop = 16;
constexpr unsigned kOperationsOfLoad = 8;

bool names_global(const Value* value) {
  const auto* constant = dyn_cast<Constant>(value);
  return constant != nullptr &&
         (isa<GlobalValue, BlockAddress>(constant) || any_of(constant->operands(), names_global));
}

bool fits_a_word(const Type* type) {
  return type->isPointerTy() || type->isFloatTy() || type->isDoubleTy() ||
         (type->isIntegerTy() && type->getIntegerBitWidth() <= 64);
}

/// It follows the x87's own rounding mode, which a node is not told.
bool has_long_double(const Instruction& instruction) {
  const auto is_long = [](const Value* value) { return value->getType()->isX86_FP80Ty(); };
  return is_long(&instruction) || any_of(instruction.operands(), is_long);
}

/// Whether it only works out a value, or branches, in a way that every CPU agrees on.
bool is_plain(const Instruction& instruction) {
  if (const auto* call = dyn_cast<CallBase>(&instruction)) {
    const Function* callee = call->getCalledFunction();
    if (callee == nullptr || !callee->isIntrinsic() || callee->isTargetIntrinsic() ||
        !callee->isSpeculatable() || call->getType()->isPointerTy()) {
      return false;
    }
  }
  if (instruction.isTerminator()) return isa<BranchInst, SwitchInst, ReturnInst>(instruction);
  return !instruction.mayReadOrWriteMemory() && !instruction.mayHaveSideEffects() &&
         !instruction.isEHPad() && !isa<AllocaInst>(instruction);
}

class Planner {
 public:
  Planner(Loop& loop, const Analyses& analyses)
      : loop_(loop), analyses_(analyses), evolution_(analyses.evolution) {
    plan_.loop = &loop;
  }

  Expected<OffloadPlan> run() {
    if (!loop_.isLoopSimplifyForm()) return createStringError("a goto leads into it");
    for (BasicBlock* block : loop_.blocks()) {
      for (Instruction& instruction : *block) {
        if (const char* obstacle = take(instruction)) return createStringError(obstacle);
      }
    }
    // The program repeats a kernel's last iteration, and that would double at each level.
    if (plan_.callees.contains(loop_.getHeader()->getParent()))
      return createStringError("it is recursive");
    if (instructions_ > kMostInstructions) return createStringError("it is too long");
    if (loads_ == 0)
      return createStringError("it reads no memory that changes from one iteration to the next");
    find_count();
    if (plan_.is_walk() && !plan_.stores.empty()) {
      return createStringError(
          "it stores, and does not only read in even steps for a known number of iterations");
    }
    if (const char* obstacle = take_state()) return createStringError(obstacle);
    plan_.computes_little = loop_.isInnermost() && plan_.callees.empty() &&
                            instructions_ <= kOperationsOfLoop + loads_ * kOperationsOfLoad;
    return std::move(plan_);
  }

 private:
  const char* take(Instruction& instruction) {
    if (is_ignorable(instruction)) return nullptr;
    if (has_long_double(instruction)) return "it has a long double";
    ++instructions_;
    plan_.has_fast_math = plan_.has_fast_math || is_loose(instruction);
    const SmallVector<Access, 2> accesses = accesses_of(instruction);
    for (const Access& access : accesses) {
      if (!access.site.is_store) {
        take_load(access);
      } else if (const char* obstacle = take_store(access)) {
        return obstacle;
      }
    }
    if (plan_.hoisted.contains(&instruction)) return nullptr;
    auto* call = dyn_cast<CallInst>(&instruction);
    if (accesses.empty() && !is_plain(instruction) &&
        (call == nullptr || !take_callee(call->getCalledFunction()))) {
      return isa<CallBase>(instruction)
                 ? "it calls a function that is defined elsewhere, or that does more than read"
                 : "it has an atomic or volatile access, or a stack allocation";
    }
    const bool is_state = isa<PHINode>(instruction) && instruction.getParent() == loop_.getHeader();
    for (const Use& use : instruction.operands()) {
      if (call != nullptr && call->isCallee(&use)) continue;
      if (is_state && !loop_.contains(cast<PHINode>(instruction).getIncomingBlock(use))) continue;
      const bool is_outside = isa<Argument, Instruction>(use) && loop_.isLoopInvariant(use);
      if (is_outside || (names_global(use) && !is_table_use(use))) plan_.inputs.insert(use);
    }
    return nullptr;
  }

  bool take_callee(Function* callee) {
    if (callee == nullptr || callee->isDeclaration() || callee->isInterposable() ||
        callee->isVarArg() || callee->hasPersonalityFn()) {
      return false;
    }
    if (!plan_.callees.insert(callee)) return true;
    return all_of(instructions(callee), [&](Instruction& instruction) {
      if (is_ignorable(instruction)) return true;
      if (has_long_double(instruction)) return false;
      ++instructions_;
      auto* call = dyn_cast<CallInst>(&instruction);
      for (const Use& use : instruction.operands()) {
        const bool is_callee = call != nullptr && call->isCallee(&use);
        if (!is_callee && names_global(use) && !is_table_use(use)) return false;
      }
      if (const auto* load = dyn_cast<LoadInst>(&instruction)) {
        if (!is_table_use(load->getOperandUse(0))) note_irregular_load();
        return load->isSimple();
      }
      return !is_loose(instruction) &&
             (is_plain(instruction) || (call != nullptr && take_callee(call->getCalledFunction())));
    });
  }

  void note_irregular_load() {
    ++loads_;
    is_regular_ = false;
  }

  bool runs_at_once(const Instruction& instruction) const {
    SmallVector<BasicBlock*> ends{loop_.getLoopLatch()};
    loop_.getExitingBlocks(ends);
    return all_of(ends, [&](const BasicBlock* end) {
      return analyses_.dominators.dominates(instruction.getParent(), end);
    });
  }

  bool can_expand(const SCEV* value) const {
    const SCEVExpander expander(evolution_, evolution_.getDataLayout(), "");
    return !isa<SCEVCouldNotCompute>(value) &&
           evolution_.getTypeSizeInBits(value->getType()) <= 64 &&
           expander.isSafeToExpandAt(value, loop_.getLoopPreheader()->getTerminator());
  }

  /// Null unless the value changes by the same amount in each iteration.
  const SCEVAddRecExpr* progression_of(Value* value) const {
    if (!evolution_.isSCEVable(value->getType())) return nullptr;
    const auto* found = dyn_cast<SCEVAddRecExpr>(evolution_.getSCEV(value));
    const bool is_even = found != nullptr && found->getLoop() == &loop_ && found->isAffine() &&
                         can_expand(found->getStart()) && can_expand(found->getOperand(1));
    return is_even ? found : nullptr;
  }

  void take_load(const Access& access) {
    Instruction& instruction = *access.instruction;
    Value* pointer = access.pointer();
    const auto* table = dyn_cast<GetElementPtrInst>(pointer);
    if (is_table_use(instruction.getOperandUse(access.operand)) ||
        (table != nullptr && loop_.contains(table) && is_table_use(table->getOperandUse(0)))) {
      return;
    }
    if (isa<LoadInst>(instruction) && loop_.isLoopInvariant(pointer) &&
        (runs_at_once(instruction) || isSafeToSpeculativelyExecute(&instruction))) {
      plan_.hoisted.insert(&instruction);
      plan_.inputs.insert(&instruction);
      const SCEV* no_step = evolution_.getZero(Type::getInt64Ty(pointer->getContext()));
      return plan_.streams.push_back({evolution_.getSCEV(pointer), no_step, access.site.size});
    }
    const SCEVAddRecExpr* address = progression_of(pointer);
    if (address == nullptr) return note_irregular_load();
    ++loads_;
    // The fields of one element make one stream.
    for (OffloadPlan::Stream& known : plan_.streams) {
      const auto* step = dyn_cast<SCEVConstant>(known.step);
      const auto* apart =
          dyn_cast<SCEVConstant>(evolution_.getMinusSCEV(address->getStart(), known.first));
      if (step == nullptr || apart == nullptr || known.step != address->getOperand(1) ||
          apart->getAPInt().abs().uge(256)) {
        continue;
      }
      const std::int64_t distance = apart->getAPInt().getSExtValue();
      const std::int64_t end = std::max<std::int64_t>(static_cast<std::int64_t>(known.size),
                                                      distance + access.site.size);
      if (distance < 0) known.first = address->getStart();
      known.size = end - std::min<std::int64_t>(distance, 0);
      return;
    }
    plan_.streams.push_back({address->getStart(), address->getOperand(1), access.site.size});
  }

  const char* take_store(const Access& access) {
    if (access.site.size > offload::kLongestStore) return "it copies too much at once";
    if (progression_of(access.pointer()) != nullptr &&
        analyses_.dominators.dominates(access.instruction->getParent(), loop_.getLoopLatch())) {
      return "it writes a new place in every iteration, so it would return as much as it reads";
    }
    plan_.stores.push_back(access);
    plan_.shape.most_logged += sizeof(offload::ByteRange) + offload::padded(access.site.size);
    return nullptr;
  }

  void find_count() {
    const SCEV* count = evolution_.getSymbolicMaxBackedgeTakenCount(&loop_);
    if (!is_regular_ || !loop_.isInnermost() || plan_.streams.size() > offload::kMostStreams ||
        !can_expand(count)) {
      return plan_.streams.clear();
    }
    plan_.count = count;
    plan_.shape.stream_count = plan_.streams.size();
    SmallVector<BasicBlock*> exiting;
    loop_.getExitingBlocks(exiting);
    for (BasicBlock* block : exiting) {
      if (isa<BranchInst>(block->getTerminator()) &&
          evolution_.getExitCount(&loop_, block) == count)
        plan_.counted_exits.push_back(block);
    }
    plan_.shape.may_end_early = plan_.counted_exits.size() < exiting.size() ? 1 : 0;
  }

  const char* take_state() {
    for (PHINode& phi : loop_.getHeader()->phis()) plan_.state.push_back(&phi);
    if (plan_.state.size() + plan_.inputs.size() > offload::kMostValues)
      return "it uses too many variables";
    const auto fits = [](const Value* value) { return fits_a_word(value->getType()); };
    if (!all_of(plan_.state, fits) || !all_of(plan_.inputs, fits))
      return "one of its variables is wider than 64 bits";
    offload::Shape& shape = plan_.shape;
    shape.state_count = plan_.state.size();
    for (const auto& [index, phi] : enumerate(plan_.state)) {
      shape.bits[index] = evolution_.getDataLayout().getTypeSizeInBits(phi->getType());
      const SCEVAddRecExpr* induction = plan_.is_walk() ? nullptr : progression_of(phi);
      plan_.steps.push_back(induction != nullptr ? induction->getOperand(1) : nullptr);
      if (induction != nullptr) shape.roles[index] = offload::Role::induction;
      if (induction != nullptr || plan_.is_walk()) continue;
      const Reduction reduction = find_reduction(*phi, loop_, plan_.stores);
      shape.roles[index] = reduction.role;
      append_range(plan_.partial, reduction.members);
      if (reduction.stride == 0) continue;
      if (shape.counter != offload::Shape::kNoCounter) shape.roles[index] = offload::Role::carried;
      shape.counter = index;
      shape.counter_stride = reduction.stride;
    }
    return nullptr;
  }

  Loop& loop_;
  const Analyses& analyses_;
  ScalarEvolution& evolution_;
  OffloadPlan plan_;
  unsigned instructions_ = 0;
  unsigned loads_ = 0;
  bool is_regular_ = true;
};

}  // namespace

bool is_ignorable(const Instruction& instruction) {
  const auto* call = dyn_cast<IntrinsicInst>(&instruction);
  return call != nullptr && call->getType()->isVoidTy() &&
         (call->isAssumeLikeIntrinsic() || call->getIntrinsicID() == Intrinsic::prefetch);
}

bool is_table_use(const Use& use) {
  const auto* table = dyn_cast<GlobalVariable>(use->stripInBoundsConstantOffsets());
  if (table == nullptr || !table->isConstant() || !table->hasDefinitiveInitializer() ||
      table->isThreadLocal() || table->getInitializer()->needsRelocation()) {
    return false;
  }
  // The copy's address must not get out.
  const User* user = use.getUser();
  return isa<LoadInst>(user) ||
         (isa<GetElementPtrInst>(user) && all_of(user->users(), IsaPred<LoadInst>));
}

Expected<OffloadPlan> plan_offload(Loop& loop, const Analyses& analyses) {
  return Planner(loop, analyses).run();
}

}  // namespace far::compiler
