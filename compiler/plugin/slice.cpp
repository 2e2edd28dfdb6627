#include "compiler/plugin/slice.h"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace far::compiler {

using namespace llvm;

namespace {

using Walk = loops::Site::Walk;

/// The x87 has a mask of exceptions of its own, which the shim leaves alone.
bool is_simple(Type* type, const DataLayout& layout) {
  return type->isSized() && !type->isX86_FP80Ty() &&
         layout.getTypeStoreSize(type).getKnownMinValue() <= loops::kLongestValue;
}

}  // namespace

Value* condition_of(BasicBlock& block) {
  if (auto* choice = dyn_cast<SwitchInst>(block.getTerminator())) return choice->getCondition();
  auto* branch = dyn_cast<BranchInst>(block.getTerminator());
  return branch != nullptr && branch->isConditional() ? branch->getCondition() : nullptr;
}

Slice::Slice(Nest& nest, const Analyses& analyses, const PostDominatorTree& post_dominators)
    : nest_(nest), analyses_(analyses), post_dominators_(post_dominators) {
  for (const auto& [number, access] : enumerate(nest.accesses)) {
    if (access.site.is_store || access.site.walk < Walk::strided) continue;
    looks_[access.instruction] = number;
    busy_blocks_.insert(access.instruction->getParent());
    need(access.pointer());
  }
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (; followed_ < values_.size(); ++followed_) {
      auto* instruction = dyn_cast<Instruction>(values_[followed_]);
      if (instruction != nullptr && nest.root->contains(instruction)) follow(*instruction);
    }
    for (BasicBlock* block : nest.root->blocks()) {
      if (testing_blocks_.contains(block) || find_shortcut(block) != nullptr) continue;
      testing_blocks_.insert(block);
      need(condition_of(*block));
      has_grown = true;
    }
  }
}

void Slice::need(Value* value) {
  if (isa<Instruction, Argument>(value)) values_.insert(value);
}

void Slice::follow(Instruction& instruction) {
  if (!can_compute(instruction)) return;
  busy_blocks_.insert(instruction.getParent());
  for (Value* operand : instruction.operands()) need(operand);
  if (!isa<LoadInst>(instruction)) return;
  const auto load =
      find_if(nest_.accesses, [&](const Access& any) { return any.instruction == &instruction; });
  load->site.is_followed = true;
  looks_[&instruction] = load - nest_.accesses.begin();
  if (load->site.walk != Walk::fixed) return;
  const Variable variable{analyses_.evolution.getSCEV(load->pointer()), instruction.getType()};
  for (const Access& other : nest_.accesses) {
    auto* store = dyn_cast<StoreInst>(other.instruction);
    if (store == nullptr || Variable(analyses_.evolution.getSCEV(other.pointer()),
                                     getLoadStoreType(store)) != variable) {
      continue;
    }
    variables_[&instruction] = variables_[store] = variable;
    busy_blocks_.insert(store->getParent());
    need(store->getValueOperand());
  }
}

bool Slice::can_compute(const Instruction& instruction) const {
  const DataLayout& layout = instruction.getModule()->getDataLayout();
  if (!is_simple(instruction.getType(), layout)) return false;
  if (const auto* intrinsic = dyn_cast<IntrinsicInst>(&instruction)) {
    if (intrinsic->getIntrinsicID() == Intrinsic::arithmetic_fence) return true;
    // Those of the target may be anything, and fixed-point division traps.
    return intrinsic->hasFnAttr(Attribute::Speculatable) && intrinsic->doesNotAccessMemory() &&
           intrinsic->getIntrinsicID() != Intrinsic::threadlocal_address &&
           all_of(intrinsic->args(),
                  [&](const Value* any) { return is_simple(any->getType(), layout); });
  }
  if (isa<LoadInst>(instruction)) return !is_contained(nest_.barriers, &instruction);
  if (isa<PHINode>(instruction)) return true;
  return isa<BinaryOperator, UnaryOperator, CastInst, CmpInst, SelectInst, GetElementPtrInst,
             FreezeInst, ExtractValueInst, ExtractElementInst>(instruction) &&
         all_of(instruction.operands(),
                [&](const Value* any) { return is_simple(any->getType(), layout); });
}

std::optional<std::size_t> Slice::looked_at(const Instruction& instruction) const {
  const auto found = looks_.find(&instruction);
  return found != looks_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Slice::Variable> Slice::variable_of(Instruction& instruction) const {
  const auto found = variables_.find(&instruction);
  return found != variables_.end() ? std::optional(found->second) : std::nullopt;
}

BasicBlock* Slice::shortcut_from(BasicBlock* block) const {
  return testing_blocks_.contains(block) ? nullptr : find_shortcut(block);
}

BasicBlock* Slice::find_shortcut(BasicBlock* block) const {
  Value* condition = condition_of(*block);
  if (condition == nullptr) return block->getTerminator()->getSuccessor(0);
  const Loop& root = *nest_.root;
  SmallVector<BasicBlock*, 4> pending(successors(block));
  erase_if(pending, [&](BasicBlock* next) { return !root.contains(next); });
  if (pending.size() < succ_size(block)) {
    // To know of an early exit would take a pass for each load, and save only some lines.
    const bool is_costly = depends_on(condition, [&](const Instruction& source) {
      return any_of(nest_.accesses, [&](const Access& any) {
        return any.instruction == &source && any.site.walk >= Walk::strided &&
               !any.site.is_followed;
      });
    });
    return pending.size() == 1 && is_costly ? pending.front() : nullptr;
  }

  const auto* after = post_dominators_.getNode(block)->getIDom();
  BasicBlock* join = after != nullptr ? after->getBlock() : nullptr;
  const Loop* loop = analyses_.loops.getLoopFor(block);
  if (join == nullptr || analyses_.loops.getLoopFor(join) != loop ||
      any_of(join->phis(), [&](PHINode& phi) { return has(&phi); })) {
    return nullptr;
  }
  // Inner loops are never skipped, since the scout must count ticks as the program does.
  for (SmallPtrSet<BasicBlock*, 8> seen{join}; !pending.empty();) {
    BasicBlock* between = pending.pop_back_val();
    if (!seen.insert(between).second) continue;
    if (busy_blocks_.contains(between) || analyses_.loops.isLoopHeader(between) ||
        !loop->contains(between))
      return nullptr;
    append_range(pending, successors(between));
  }
  return join;
}

bool Slice::is_opaque(Value* value) const {
  return depends_on(value, [&](const Instruction& source) { return !can_compute(source); });
}

bool Slice::depends_on(Value* start, function_ref<bool(Instruction&)> test) const {
  SmallPtrSet<Value*, 32> seen;
  for (SmallVector<Value*> pending{start}; !pending.empty();) {
    auto* source = dyn_cast<Instruction>(pending.pop_back_val());
    if (source == nullptr || !nest_.root->contains(source) || !seen.insert(source).second) continue;
    if (test(*source)) return true;
    append_range(pending, source->operands());
  }
  return false;
}

}  // namespace far::compiler
