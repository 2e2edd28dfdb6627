#include "compiler/plugin/accesses.h"

#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace far::compiler {

using namespace llvm;

namespace {

using Walk = loops::Site::Walk;

/// A shorter stride uses over a quarter of each page's lines.
constexpr std::int64_t kShortestWideStride = 256;
/// A table that an index of so many bits can cover stays local by itself.
constexpr unsigned kBitsOfSmallTable = 16;

/// Finds what makes an address hard to foresee, among the values that it is computed from.
class Origins {
 public:
  Origins(const Loop& root, const Analyses& analyses) : root_(root), analyses_(analyses) {}

  void search(Value* address) {
    for (add(address); !pending_.empty();) visit(*pending_.pop_back_val());
  }

  bool is_irregular = false;
  bool is_chained = false;
  bool varies = false;

 private:
  void add(Value* value) {
    auto* instruction = dyn_cast<Instruction>(value);
    if (instruction != nullptr && root_.contains(instruction) && seen_.insert(instruction).second)
      pending_.push_back(instruction);
  }

  void visit(Instruction& instruction) {
    if (auto* phi = dyn_cast<PHINode>(&instruction);
        phi != nullptr && analyses_.loops.isLoopHeader(phi->getParent())) {
      return visit_recurrence(*phi);
    }
    varies = true;
    if (auto* load = dyn_cast<LoadInst>(&instruction)) {
      // Such as a vector's start, which a store might have changed, or a cursor.
      if (root_.isLoopInvariant(load->getPointerOperand())) return;
      is_irregular = true;
    }
    const unsigned opcode = instruction.getOpcode();
    is_irregular = is_irregular || opcode == Instruction::URem || opcode == Instruction::SRem ||
                   opcode == Instruction::Xor;
    if (isa<CallBase>(instruction) && !isa<IntrinsicInst>(instruction)) return;
    for (Value* operand : instruction.operands()) add(operand);
  }

  void visit_recurrence(PHINode& phi) {
    varies = true;
    const Loop& loop = *analyses_.loops.getLoopFor(phi.getParent());
    const auto cycle = cycle_through(phi, loop);
    const auto only_adds = [](const Instruction* step) {
      return isa<PHINode, SelectInst, CastInst, GetElementPtrInst, CmpInst>(step) ||
             step->getOpcode() == Instruction::Add || step->getOpcode() == Instruction::Sub;
    };
    // A vector's end is also worked out anew when it grows.
    const bool is_cursor =
        !cycle.empty() && (phi.getType()->isPointerTy() ? none_of(cycle, IsaPred<LoadInst>)
                                                        : all_of(cycle, only_adds));
    is_irregular = is_irregular || (!cycle.empty() && !is_cursor);
    is_chained = is_chained || (&loop == &root_ && any_of(cycle, IsaPred<LoadInst>));
    for (unsigned edge = 0; edge < phi.getNumIncomingValues(); ++edge) {
      if (!is_cursor || !loop.contains(phi.getIncomingBlock(edge))) add(phi.getIncomingValue(edge));
    }
  }

  /// The instructions that both depend on `phi` and feed its next value.
  static SmallVector<Instruction*> cycle_through(PHINode& phi, const Loop& loop) {
    SmallPtrSet<Instruction*, 32> feeding;
    for (SmallVector<Instruction*> pending{&phi}; !pending.empty();) {
      for (Value* operand : pending.pop_back_val()->operands()) {
        auto* source = dyn_cast<Instruction>(operand);
        if (source != nullptr && loop.contains(source) && feeding.insert(source).second)
          pending.push_back(source);
      }
    }
    SmallVector<Instruction*> cycle;
    if (feeding.erase(&phi)) cycle.push_back(&phi);
    for (std::size_t next = 0; next < cycle.size(); ++next) {
      for (User* user : cycle[next]->users()) {
        if (feeding.erase(cast<Instruction>(user))) cycle.push_back(cast<Instruction>(user));
      }
    }
    return cycle;
  }

  const Loop& root_;
  const Analyses& analyses_;
  SmallPtrSet<Instruction*, 32> seen_;
  SmallVector<Instruction*> pending_;
};

bool is_in_small_table(const SCEV* address, const Loop& root, ScalarEvolution& evolution) {
  const auto* base = dyn_cast<SCEVUnknown>(evolution.getPointerBase(address));
  if (base == nullptr) return false;
  if (isa<AllocaInst, GlobalVariable>(base->getValue())) return true;
  const ConstantRange offsets = evolution.getSignedRange(evolution.removePointerBase(address));
  return root.isLoopInvariant(base->getValue()) &&
         offsets.isSizeStrictlySmallerThan(
             ConstantRange(APInt(64, 0), APInt(64, 1U << kBitsOfSmallTable)));
}

/// Such as sqrt, which can touch only errno.
bool is_arithmetic(const CallInst& call, const TargetLibraryInfo& library) {
  LibFunc known{};
  return call.getType()->isFloatingPointTy() && call.onlyWritesMemory() &&
         library.getLibFunc(call, known) &&
         none_of(call.args(), [](const Value* any) { return any->getType()->isPointerTy(); });
}

}  // namespace

SmallVector<Access, 2> accesses_of(Instruction& instruction) {
  SmallVector<Access, 2> found;
  bool is_possible = !instruction.isVolatile() && !instruction.isAtomic();
  const auto add = [&](unsigned operand, std::uint64_t size, bool is_store) {
    is_possible = is_possible && size > 0 && size <= loops::kLongestAccess &&
                  instruction.getOperand(operand)->getType()->getPointerAddressSpace() == 0;
    found.push_back(
        {&instruction, operand, {.size = static_cast<std::uint16_t>(size), .is_store = is_store}});
  };
  if (isa<LoadInst, StoreInst>(instruction)) {
    const bool is_store = isa<StoreInst>(instruction);
    const DataLayout& layout = instruction.getModule()->getDataLayout();
    Type* type = getLoadStoreType(&instruction);
    // The padding of an aggregate would count as changed.
    is_possible = is_possible && !type->isAggregateType();
    add(is_store ? 1 : 0, layout.getTypeStoreSize(type).getKnownMinValue(), is_store);
  } else if (auto* block = dyn_cast<MemIntrinsic>(&instruction)) {
    const auto* length = dyn_cast<ConstantInt>(block->getLength());
    const std::uint64_t size = length != nullptr ? length->getZExtValue() : 0;
    if (isa<MemTransferInst>(block)) add(1, size, false);
    add(0, size, true);
  }
  if (!is_possible) found.clear();
  return found;
}

bool is_barrier(Instruction& instruction, const TargetLibraryInfo& library) {
  if (isa<InvokeInst>(instruction)) return true;
  if (!accesses_of(instruction).empty()) return false;
  const auto* call = dyn_cast<CallInst>(&instruction);
  if (call == nullptr) return instruction.mayReadOrWriteMemory();
  if (const auto* intrinsic = dyn_cast<IntrinsicInst>(call)) {
    if (intrinsic->isAssumeLikeIntrinsic() || intrinsic->getIntrinsicID() == Intrinsic::prefetch)
      return false;
  }
  if (is_arithmetic(*call, library)) return false;
  return !call->doesNotAccessMemory() || call->mayHaveSideEffects();
}

// Only the objects count. Scopes of aliasing may hold within just one iteration, and a store may
// give memory that was read as one type another.
bool may_overlap(const Access& one, const Access& other, AAResults& aliases) {
  const auto object_of = [](const Access& access) {
    return MemoryLocation::getBeforeOrAfter(access.pointer());
  };
  BatchAAResults batch(aliases);
  batch.enableCrossIterationMode();
  return batch.alias(object_of(one), object_of(other)) != AliasResult::NoAlias;
}

std::optional<std::int64_t> stride_in(const SCEV* address, const Loop& loop,
                                      ScalarEvolution& evolution) {
  const auto* walk = dyn_cast<SCEVAddRecExpr>(address);
  if (walk == nullptr || walk->getLoop() != &loop) return {};
  const auto* step = dyn_cast<SCEVConstant>(walk->getStepRecurrence(evolution));
  return step != nullptr ? step->getAPInt().trySExtValue() : std::nullopt;
}

void classify(Access& access, const Loop& root, const Analyses& analyses) {
  Origins origins(root, analyses);
  origins.search(access.pointer());
  const SCEV* address = analyses.evolution.getSCEV(access.pointer());
  const Loop& innermost = *analyses.loops.getLoopFor(access.instruction->getParent());
  const std::int64_t stride =
      std::abs(stride_in(address, innermost, analyses.evolution).value_or(0));
  if (!origins.varies) {
    access.site.walk = Walk::fixed;
  } else if (is_in_small_table(address, root, analyses.evolution)) {
    access.site.walk = Walk::scan;
  } else if (stride >= kShortestWideStride && stride >= 4 * access.site.size) {
    access.site.walk = Walk::strided;
  } else {
    access.site.walk = origins.is_irregular ? Walk::irregular : Walk::scan;
  }
  access.is_chained = origins.is_chained;
  access.stays_near = access.site.walk < Walk::strided || (stride > 0 && stride < 32);
}

}  // namespace far::compiler
