#include "compiler/plugin/scout.h"

#include <llvm/Analysis/LoopIterator.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "compiler/plugin/runtime_calls.h"

namespace far::compiler {

using namespace llvm;

namespace {

/// A value of the program as the scout has it, or the two variables that hold one.
struct Guess {
  Value* value;
  Value* is_known;
};

Function* declare_scout(Function& parent) {
  LLVMContext& context = parent.getContext();
  auto* type =
      FunctionType::get(Type::getVoidTy(context),
                        {PointerType::getUnqual(context), Type::getInt64Ty(context)}, false);
  Function* scout = Function::createWithDefaultAttr(
      type, GlobalValue::InternalLinkage, 0, parent.getName() + ".far.scout", parent.getParent());
  for (const char* name : {"target-cpu", "target-features"}) {
    if (parent.hasFnAttribute(name)) scout->addFnAttr(parent.getFnAttribute(name));
  }
  scout->addFnAttr(Attribute::NoUnwind);
  scout->addFnAttr(Attribute::OptimizeForSize);
  return scout;
}

/// It can start at any header, so each value first lives in variables, which later become SSA.
class ScoutWriter {
 public:
  ScoutWriter(const Nest& nest, const Slice& slice, const Analyses& analyses)
      : nest_(nest),
        slice_(slice),
        analyses_(analyses),
        function_(declare_scout(*nest.root->getHeader()->getParent())),
        run_(function_->getArg(0)),
        builder_(function_->getContext()),
        start_(new_block()),
        end_(new_block()),
        order_(nest.root) {}

  Scout write() {
    order_.perform(&analyses_.loops);
    builder_.SetInsertPoint(end_);
    builder_.CreateRetVoid();
    builder_.SetInsertPoint(start_);
    zeros_ = builder_.CreateAlloca(builder_.getInt128Ty());
    builder_.CreateStore(builder_.getIntN(128, 0), zeros_);
    SwitchInst* entry = builder_.CreateSwitch(function_->getArg(1), end_);
    for (BasicBlock* block : nest_.root->blocks()) blocks_[block] = new_block();
    Scout scout{function_};
    for (const Loop* loop : nest_.root->getLoopsInPreorder()) {
      builder_.SetInsertPoint(new_block());
      entry->addCase(builder_.getInt64(scout.entries.size()), builder_.GetInsertBlock());
      scout.entries.push_back(write_entry(*loop));
    }
    for (BasicBlock* block : nest_.root->blocks()) write_block(*block);
    DominatorTree dominators(*function_);
    PromoteMemToReg(variables_, dominators);
    return scout;
  }

 private:
  BasicBlock* new_block() { return BasicBlock::Create(function_->getContext(), "", function_); }

  AllocaInst* new_variable(Type* type) {
    IRBuilder<> at_start(start_, start_->begin());
    variables_.push_back(at_start.CreateAlloca(type));
    at_start.CreateStore(Constant::getNullValue(type), variables_.back());
    return variables_.back();
  }
  Guess place_of(const void* key, Type* type) {
    Guess& place = places_[{key, type}];
    if (place.value == nullptr) place = {new_variable(type), new_variable(builder_.getInt1Ty())};
    return place;
  }
  Guess read(Guess place, Type* type) {
    return {builder_.CreateLoad(type, place.value),
            builder_.CreateLoad(builder_.getInt1Ty(), place.is_known)};
  }
  void assign(Guess place, Guess guess) {
    builder_.CreateStore(guess.value, place.value);
    builder_.CreateStore(guess.is_known, place.is_known);
  }
  Guess get(Value* value) {
    if (isa<UndefValue>(value))
      return {Constant::getNullValue(value->getType()), builder_.getFalse()};
    if (!slice_.has(value)) return {value, builder_.getTrue()};
    return read(place_of(value, value->getType()), value->getType());
  }
  void set(Value* value, Guess guess) { assign(place_of(value, value->getType()), guess); }

  Scout::Entry write_entry(const Loop& loop) {
    Scout::Entry entry{&loop};
    const Instruction* start = loop.getHeader()->getFirstNonPHI();
    const DataLayout& layout = function_->getDataLayout();
    for (Value* value : slice_.values()) {
      if (entry.inputs.size() == loops::kMostInputs ||
          !analyses_.dominators.dominates(value, start) ||
          layout.getTypeStoreSize(value->getType()).getKnownMinValue() > loops::kLongestValue) {
        continue;
      }
      entry.inputs.emplace_back(value, entry.inputs.size());
      Value* given = builder_.CreateLoad(value->getType(),
                                         input_of(builder_, run_, entry.inputs.back().second));
      set(value, {builder_.CreateFreeze(given), builder_.getTrue()});
    }
    builder_.CreateBr(blocks_[loop.getHeader()]);
    return entry;
  }

  void write_block(BasicBlock& block) {
    builder_.SetInsertPoint(blocks_[&block]);
    if (analyses_.loops.isLoopHeader(&block)) write_tick(*analyses_.loops.getLoopFor(&block));
    for (Instruction& instruction : block) {
      const auto variable = slice_.variable_of(instruction);
      if (const auto site = slice_.looked_at(instruction)) {
        write_look(nest_.accesses[*site], *site, variable);
      } else if (variable) {
        assign(place_of(variable->first, variable->second), get(instruction.getOperand(0)));
        builder_.CreateStore(builder_.getTrue(), is_set(*variable));
      } else if (slice_.has(&instruction) && !isa<PHINode>(instruction)) {
        write_value(instruction);
      }
    }
    write_branch(block);
  }

  void write_tick(const Loop& loop) {
    Value* place = field(builder_, run_, offsetof(loops::Run, scout_ticks));
    Value* left = builder_.CreateSub(builder_.CreateLoad(builder_.getInt64Ty(), place),
                                     builder_.getInt64(ticks_of(loop)));
    builder_.CreateStore(left, place);
    BasicBlock* rest = new_block();
    // The program runs one more iteration than its ticks pay for: that which got them.
    builder_.CreateCondBr(
        builder_.CreateICmpSLT(left, builder_.getInt64(-loops::kTicksOfOuterLoop)), end_, rest);
    builder_.SetInsertPoint(rest);
  }

  Value* is_set(Slice::Variable variable) {
    return place_of(place_of(variable.first, variable.second).value, builder_.getInt1Ty()).value;
  }

  void write_look(const Access& access, std::size_t site, std::optional<Slice::Variable> variable) {
    const Guess address = get(access.pointer());
    // The shim takes address zero for an unknown one.
    Value* wanted = builder_.CreateSelect(
        address.is_known, builder_.CreatePtrToInt(address.value, builder_.getInt64Ty()),
        builder_.getInt64(0));
    Value* copy = call_runtime(builder_, offsetof(loops::Runtime, look), builder_.getPtrTy(),
                               {run_, builder_.getInt64(site), wanted});
    if (!slice_.has(access.instruction)) return;
    Type* type = access.instruction->getType();
    if (!access.site.is_followed) return set(access.instruction, get(UndefValue::get(type)));
    Guess loaded{nullptr, builder_.CreateIsNotNull(copy)};
    loaded.value = builder_.CreateFreeze(builder_.CreateAlignedLoad(
        type, builder_.CreateSelect(loaded.is_known, copy, zeros_), Align(1)));
    if (variable) {
      Value* has_own = builder_.CreateLoad(builder_.getInt1Ty(), is_set(*variable));
      const Guess own = read(place_of(variable->first, type), type);
      loaded = {builder_.CreateSelect(has_own, own.value, loaded.value),
                builder_.CreateSelect(has_own, own.is_known, loaded.is_known)};
    }
    set(access.instruction, loaded);
  }

  void write_value(Instruction& instruction) {
    if (!slice_.can_compute(instruction))
      return set(&instruction, get(UndefValue::get(instruction.getType())));
    Instruction* copy = instruction.clone();
    copy->dropUBImplyingAttrsAndUnknownMetadata();
    copy->dropPoisonGeneratingAnnotations();
    copy->setDebugLoc({});
    Value* is_known = builder_.getTrue();
    for (Use& operand : copy->operands()) {
      const Guess guess = get(operand);
      operand = guess.value;
      is_known = builder_.CreateAnd(guess.is_known, is_known);
    }
    if (copy->isIntDivRem()) {
      Value* divisor = copy->getOperand(1);
      Constant* one = ConstantInt::get(divisor->getType(), 1);
      // Zero and minus one.
      Value* may_trap = builder_.CreateICmpULE(builder_.CreateAdd(divisor, one), one);
      copy->setOperand(1, builder_.CreateSelect(may_trap, one, divisor));
    }
    builder_.Insert(copy);
    set(&instruction,
        {canCreateUndefOrPoison(cast<Operator>(copy)) ? builder_.CreateFreeze(copy) : copy,
         is_known});
  }

  void write_branch(BasicBlock& block) {
    SmallDenseMap<BasicBlock*, BasicBlock*> edges;
    const auto edge_to = [&](BasicBlock* next) {
      BasicBlock*& edge = edges[next];
      return edge = edge != nullptr ? edge : write_edge(block, *next);
    };
    if (BasicBlock* next = slice_.shortcut_from(&block)) {
      builder_.CreateBr(edge_to(next));
      return;
    }
    const Guess condition = get(condition_of(block));
    BasicBlock* known = new_block();
    builder_.CreateCondBr(condition.is_known, known, edge_to(guess_successor(block)));
    builder_.SetInsertPoint(known);
    Instruction* branch = block.getTerminator()->clone();
    branch->dropUnknownNonDebugMetadata();
    branch->setDebugLoc({});
    branch->replaceUsesOfWith(condition_of(block), condition.value);
    for (unsigned index = 0; index < branch->getNumSuccessors(); ++index) {
      branch->setSuccessor(index, edge_to(branch->getSuccessor(index)));
    }
    builder_.Insert(branch);
  }

  BasicBlock* write_edge(BasicBlock& from, BasicBlock& to) {
    if (!nest_.root->contains(&to)) return end_;
    const IRBuilderBase::InsertPointGuard keep_place(builder_);
    builder_.SetInsertPoint(new_block());
    SmallVector<std::pair<PHINode*, Guess>> moves;
    for (PHINode& phi : to.phis()) {
      if (!slice_.has(&phi)) continue;
      moves.emplace_back(&phi, get(slice_.can_compute(phi) ? phi.getIncomingValueForBlock(&from)
                                                           : UndefValue::get(phi.getType())));
    }
    for (const auto& [phi, guess] : moves) set(phi, guess);
    builder_.CreateBr(blocks_[&to]);
    return builder_.GetInsertBlock();
  }

  /// It stays in the nest, but leaves an inner loop. Otherwise it skips what a later pass can
  /// decide, and enters what none can.
  BasicBlock* guess_successor(BasicBlock& block) const {
    const Loop& loop = *analyses_.loops.getLoopFor(&block);
    const bool enters = slice_.is_opaque(condition_of(block));
    const auto rank = [&](BasicBlock* next) -> int {
      if (!nest_.root->contains(next)) return INT_MIN;
      if (!loop.contains(next)) return INT_MAX;
      const int place = static_cast<int>(order_.getRPO(next));
      return enters ? -place : place;
    };
    return *max_element(successors(&block), [&](BasicBlock* one, BasicBlock* other) {
      return rank(one) < rank(other);
    });
  }

  const Nest& nest_;
  const Slice& slice_;
  const Analyses& analyses_;
  Function* function_;
  Value* run_;
  IRBuilder<> builder_;
  BasicBlock* start_;
  BasicBlock* end_;
  /// What a load reads where the shim has no copy.
  Value* zeros_ = nullptr;
  LoopBlocksDFS order_;
  DenseMap<const BasicBlock*, BasicBlock*> blocks_;
  DenseMap<std::pair<const void*, Type*>, Guess> places_;
  std::vector<AllocaInst*> variables_;
};

}  // namespace

Scout make_scout(const Nest& nest, const Slice& slice, const Analyses& analyses) {
  return ScoutWriter(nest, slice, analyses).write();
}

}  // namespace far::compiler
