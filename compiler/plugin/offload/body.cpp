#include "compiler/plugin/offload/body.h"

#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace far::compiler {

using namespace llvm;

namespace {

class BodyMaker {
 public:
  explicit BodyMaker(const OffloadPlan& plan)
      : plan_(plan), loop_(*plan.loop), builder_(loop_.getHeader()->getContext()) {}

  Function* make() {
    declare();
    BasicBlock* entry = add_block();
    builder_.SetInsertPoint(entry);
    copy_loop();
    auto* header = copy_of(loop_.getHeader());
    for (const auto& [index, phi] : enumerate(plan_.state)) {
      const int outside = phi->getBasicBlockIndex(loop_.getLoopPreheader());
      copy_of(phi)->setIncomingValue(outside, load_value(index, phi->getType()));
      copy_of(phi)->setIncomingBlock(outside, entry);
    }
    builder_.CreateBr(header);
    count_iterations(*entry, *header);
    for (Instruction* partial : plan_.partial) copy_of(partial)->dropPoisonGeneratingAnnotations();
    for (const Access& store : plan_.stores) log_store(store);
    for (Instruction* instruction : ignored_) instruction->eraseFromParent();
    EliminateUnreachableBlocks(*body_);
    return body_;
  }

 private:
  void declare() {
    Function& parent = *loop_.getHeader()->getParent();
    Type* word = builder_.getInt64Ty();
    body_ = Function::Create(
        FunctionType::get(word, {builder_.getPtrTy(), word, builder_.getPtrTy()}, false),
        GlobalValue::InternalLinkage, parent.getName() + ".far_kernel", parent.getParent());
    for (const char* name : {"target-cpu", "target-features", "tune-cpu", "frame-pointer"}) {
      if (parent.hasFnAttribute(name)) body_->addFnAttr(parent.getFnAttribute(name));
    }
    body_->setDoesNotThrow();
    body_->setUWTableKind(parent.getUWTableKind());
    body_->addParamAttr(0, Attribute::NoAlias);
  }

  BasicBlock* add_block() { return BasicBlock::Create(builder_.getContext(), "", body_); }
  template <typename Kind>
  Kind* copy_of(Kind* original) {
    return cast<Kind>(static_cast<Value*>(copies_.lookup(original)));
  }
  Value* place_of(std::size_t index) {
    return builder_.CreateConstGEP1_64(builder_.getInt64Ty(), body_->getArg(0), index);
  }
  Value* load_value(std::size_t index, Type* type) {
    return from_word(builder_, builder_.CreateLoad(builder_.getInt64Ty(), place_of(index)), type);
  }

  void copy_loop() {
    DenseMap<const Value*, Value*> inputs;
    for (const auto& [index, input] : enumerate(plan_.inputs))
      inputs[input] = load_value(plan_.state.size() + index, input->getType());
    for (const BasicBlock* block : loop_.blocks())
      copies_[block] = CloneBasicBlock(block, copies_, "", body_);
    for (BasicBlock* block : loop_.blocks()) {
      for (Instruction& original : *block) {
        Instruction* copy = copy_of(&original);
        copy->dropDbgRecords();
        copy->setDebugLoc({});
        copy->dropUnknownNonDebugMetadata();
        copy->setMetadata(LLVMContext::MD_DIAssignID, nullptr);
        if (plan_.hoisted.contains(&original) || is_ignorable(original)) {
          ignored_.push_back(copy);
          continue;
        }
        for (const Use& use : original.operands()) {
          const bool is_callee = isa<CallBase>(original) && cast<CallBase>(original).isCallee(&use);
          Value* other = is_callee || is_table_use(use) ? nullptr : inputs.lookup(use);
          if (other == nullptr) other = copies_.lookup(use);
          if (other != nullptr) copy->setOperand(use.getOperandNo(), other);
        }
        if (auto* phi = dyn_cast<PHINode>(copy)) {
          for (BasicBlock* from : cast<PHINode>(original).blocks()) {
            if (loop_.contains(from)) phi->replaceIncomingBlockWith(from, copy_of(from));
          }
        }
      }
    }
  }

  /// `state_of` gives the value that a phi of the header is to have when the loop goes on.
  BasicBlock* add_return(Value* done, function_ref<Value*(PHINode&)> state_of) {
    builder_.SetInsertPoint(add_block());
    for (const auto& [index, phi] : enumerate(plan_.state))
      builder_.CreateStore(to_word(builder_, state_of(*copy_of(phi))), place_of(index));
    return builder_.CreateRet(done)->getParent();
  }

  void count_iterations(BasicBlock& entry, BasicBlock& header) {
    BasicBlock* next = add_block();
    BasicBlock* latch = copy_of(loop_.getLoopLatch());
    latch->getTerminator()->replaceSuccessorWith(&header, next);
    header.replacePhiUsesWith(latch, next);
    builder_.SetInsertPoint(&header, header.begin());
    PHINode* done = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    builder_.SetInsertPoint(next);
    Value* more = builder_.CreateNUWAdd(done, builder_.getInt64(1));
    done->addIncoming(builder_.getInt64(0), &entry);
    done->addIncoming(more, next);
    BasicBlock* at_count =
        add_return(more, [&](PHINode& phi) { return phi.getIncomingValueForBlock(next); });
    builder_.SetInsertPoint(next);
    builder_.CreateCondBr(builder_.CreateICmpEQ(more, body_->getArg(1)), at_count, &header);

    BasicBlock* at_exit = add_return(done, [](PHINode& phi) { return &phi; });
    SmallVector<Loop::Edge> exits;
    loop_.getExitEdges(exits);
    for (const auto& [from, to] : exits) {
      Instruction* branch = copy_of(from)->getTerminator();
      if (is_contained(plan_.counted_exits, from))
        cast<BranchInst>(branch)->setCondition(builder_.getInt1(branch->getSuccessor(0) != to));
      branch->replaceSuccessorWith(to, at_exit);
    }
  }

  void log_store(const Access& store) {
    Instruction* copy = copy_of(store.instruction);
    builder_.SetInsertPoint(copy);
    Value* log = body_->getArg(2);
    Type* word = builder_.getInt64Ty();
    CallInst* place = builder_.CreateCall(
        FunctionType::get(builder_.getPtrTy(), {builder_.getPtrTy(), word, word}, false),
        builder_.CreateLoad(builder_.getPtrTy(), log),
        {log, to_word(builder_, copy->getOperand(store.operand)),
         builder_.getInt64(store.site.size)});
    place->setDoesNotThrow();
    copy->setOperand(store.operand, place);
    if (auto* plain = dyn_cast<StoreInst>(copy)) return plain->setAlignment(Align(1));
    cast<MemIntrinsic>(copy)->setDestAlignment(Align(1));
  }

  const OffloadPlan& plan_;
  Loop& loop_;
  IRBuilder<> builder_;
  Function* body_ = nullptr;
  ValueToValueMapTy copies_;
  SmallVector<Instruction*> ignored_;
};

}  // namespace

Function* make_body(const OffloadPlan& plan) { return BodyMaker(plan).make(); }

Value* to_word(IRBuilderBase& builder, Value* value) {
  Type* type = value->getType();
  value = builder.CreateFreeze(value);
  if (type->isPointerTy()) return builder.CreatePtrToInt(value, builder.getInt64Ty());
  return builder.CreateZExt(
      builder.CreateBitCast(value, builder.getIntNTy(type->getScalarSizeInBits())),
      builder.getInt64Ty());
}

Value* from_word(IRBuilderBase& builder, Value* word, Type* type) {
  if (type->isPointerTy()) return builder.CreateIntToPtr(word, type);
  return builder.CreateBitCast(
      builder.CreateTrunc(word, builder.getIntNTy(type->getScalarSizeInBits())), type);
}

}  // namespace far::compiler
