#include "compiler/plugin/offload/reductions.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/KnownBits.h>

namespace far::compiler {

using namespace llvm;
using offload::Role;

namespace {

using Members = SetVector<Instruction*>;

Role role_of(const Instruction& instruction) {
  static const DenseMap<unsigned, Role> kByOpcode{
      {Instruction::Add, Role::sum},           {Instruction::Sub, Role::sum},
      {Instruction::GetElementPtr, Role::sum}, {Instruction::Xor, Role::exclusive_or},
      {Instruction::And, Role::all_bits},      {Instruction::Or, Role::any_bits}};
  static const DenseMap<unsigned, Role> kByIntrinsic{{Intrinsic::smin, Role::signed_min},
                                                     {Intrinsic::smax, Role::signed_max},
                                                     {Intrinsic::umin, Role::unsigned_min},
                                                     {Intrinsic::umax, Role::unsigned_max}};
  const auto* call = dyn_cast<IntrinsicInst>(&instruction);
  return call != nullptr ? kByIntrinsic.lookup(call->getIntrinsicID())
                         : kByOpcode.lookup(instruction.getOpcode());
}

class Search {
 public:
  Search(PHINode& phi, const Loop& loop) : phi_(phi), loop_(loop) {
    members_.insert(&phi);
    for (std::size_t next = 0; next < members_.size(); ++next) {
      for (User* user : members_[next]->users()) {
        if (loop.contains(cast<Instruction>(user))) members_.insert(cast<Instruction>(user));
      }
    }
  }

  Reduction judge(ArrayRef<Access> stores) {
    if (!is_step(phi_.getIncomingValueForBlock(loop_.getLoopLatch()))) return {};
    std::optional<std::uint64_t> stride;
    for (const Access& store : stores) {
      const std::optional<std::uint64_t> own = stride_of(store.pointer());
      if (!own || stride.value_or(*own) != *own) return {};
      stride = own;
      const auto is_data = [&](const Use& use) {
        return use.getOperandNo() != store.operand && is_member(use);
      };
      if (any_of(store.instruction->operands(), is_data)) return {};
      explained_.insert(store.instruction);
    }
    const auto is_explained = [&](Instruction* any) { return explained_.contains(any); };
    if (!all_of(members_, is_explained) || (stride.value_or(0) != 0 && role_ != Role::sum))
      return {};
    return {role_, members_.takeVector(), stride.value_or(0)};
  }

 private:
  bool is_member(Value* value) const {
    auto* instruction = dyn_cast<Instruction>(value);
    return instruction != nullptr && members_.contains(instruction);
  }

  /// Whether the value is the phi, combined with others by the reduction's operation.
  bool is_step(Value* value) {
    if (!is_member(value)) return false;
    auto* step = cast<Instruction>(value);
    if (step == &phi_) steps_.insert(step);
    if (!steps_.contains(step) && !follows_step(*step)) return false;
    steps_.insert(step);
    explained_.insert(step);
    return true;
  }

  bool follows_step(Instruction& step) {
    const auto leads_here = [&](Value* operand) { return is_step(operand); };
    if (isa<PHINode>(step))
      return step.getParent() != loop_.getHeader() && all_of(step.operands(), leads_here);
    if (isa<SelectInst>(step))
      return !is_member(step.getOperand(0)) && all_of(drop_begin(step.operands()), leads_here);
    const Role role = role_of(step);
    const auto in_chain = [&](Value* operand) { return is_member(operand); };
    if (role == Role::carried || (role_ != Role::carried && role != role_) ||
        count_if(step.operands(), in_chain) != 1) {
      return false;
    }
    role_ = role;
    return is_step(step.getOperand(0)) || (step.isCommutative() && is_step(step.getOperand(1)));
  }

  /// A slice's part of such a sum cannot wrap, and the shim gives up if the whole does.
  bool only_counts() const {
    const auto is_small = [&](Value* term) {
      return is_member(term) ||
             computeKnownBits(term, phi_.getModule()->getDataLayout()).countMaxActiveBits() <= 1;
    };
    return phi_.getType()->getScalarSizeInBits() >= 32 && steps_.size() < 64 &&
           all_of(steps_, [&](Instruction* step) {
             return isa<PHINode, SelectInst>(step) ||
                    (step->getOpcode() == Instruction::Add && all_of(step->operands(), is_small));
           });
  }

  /// By how much the address follows the sum, if it does so evenly.
  std::optional<std::uint64_t> stride_of(Value* address) {
    if (!is_member(address)) return 0;
    if (steps_.contains(cast<Instruction>(address))) return 1;
    auto* element = dyn_cast<GetElementPtrInst>(address);
    MapVector<Value*, APInt> indexes;
    APInt fixed(64, 0);
    if (element == nullptr ||
        !element->collectOffset(element->getModule()->getDataLayout(), 64, indexes, fixed)) {
      return {};
    }
    explained_.insert(element);
    std::optional<std::uint64_t> stride = stride_of(element->getPointerOperand());
    for (auto [index, scale] : indexes) {
      if (!stride || !is_member(index)) continue;
      if (index->getType()->getScalarSizeInBits() < 64) return {};
      if (isa<SExtInst, ZExtInst>(index) && only_counts()) {
        explained_.insert(cast<Instruction>(index));
        index = cast<Instruction>(index)->getOperand(0);
      }
      if (!steps_.contains(cast<Instruction>(index))) return {};
      *stride += scale.getZExtValue();
    }
    return stride;
  }

  PHINode& phi_;
  const Loop& loop_;
  Members members_;
  SmallPtrSet<Instruction*, 8> steps_;
  SmallPtrSet<Instruction*, 8> explained_;
  Role role_ = Role::carried;
};

}  // namespace

Reduction find_reduction(PHINode& phi, const Loop& loop, ArrayRef<Access> stores) {
  return Search(phi, loop).judge(stores);
}

}  // namespace far::compiler
