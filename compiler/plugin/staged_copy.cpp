#include "compiler/plugin/staged_copy.h"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "compiler/plugin/runtime_calls.h"

namespace far::compiler {

using namespace llvm;

namespace {

using loops::Runtime;

GlobalVariable* describe(const Nest& nest, const Scout& scout) {
  Module& module = *scout.function->getParent();
  LLVMContext& context = module.getContext();
  std::vector<std::uint8_t> bytes;
  for (const Access& access : nest.accesses) {
    const loops::Site site = access.site;
    static_assert(sizeof site == 6 && offsetof(loops::Site, is_followed) == 4);
    append_range(bytes, std::to_array<std::uint8_t>({static_cast<std::uint8_t>(site.size),
                                                     static_cast<std::uint8_t>(site.size >> 8U),
                                                     static_cast<std::uint8_t>(site.walk),
                                                     site.is_store, site.is_followed, 0}));
  }
  const auto define = [&](Constant* content, bool is_constant, const char* name) {
    auto* variable = new GlobalVariable(module, content->getType(), is_constant,
                                        GlobalValue::PrivateLinkage, content, name);
    variable->setAlignment(Align(alignof(loops::Loop)));
    return variable;
  };
  Constant* sites = define(ConstantDataArray::get(context, bytes), true, "far.sites");
  Type* state =
      ArrayType::get(Type::getInt8Ty(context), sizeof(loops::Loop) - offsetof(loops::Loop, wake));
  return define(
      ConstantStruct::getAnon({scout.function, sites,
                               ConstantInt::get(Type::getInt64Ty(context), nest.accesses.size()),
                               Constant::getNullValue(state)}),
      false, "far.loop");
}

/// Unrolling or vectorising the copy would only take time, and a pragma that asks for it would
/// warn.
MDNode* leave_as_it_is(LLVMContext& context) {
  MDNode* id = MDNode::getDistinct(
      context,
      {nullptr, MDNode::get(context, MDString::get(context, "llvm.loop.disable_nonforced"))});
  id->replaceOperandWith(0, id);
  return id;
}

class CopyWriter {
 public:
  CopyWriter(const Nest& nest, const Scout& scout)
      : nest_(nest),
        scout_(scout),
        root_(*nest.root),
        function_(*root_.getHeader()->getParent()),
        builder_(function_.getContext()),
        loop_(describe(nest, scout)) {}

  void write() {
    builder_.SetInsertPointPastAllocas(&function_);
    run_ = builder_.CreateAlloca(builder_.getPtrTy());
    ticks_ = builder_.CreateAlloca(builder_.getInt64Ty());
    before_ = root_.getLoopPredecessor();
    copy_blocks();
    write_exits();
    write_choice();
    for (const auto& [number, entry] : enumerate(scout_.entries)) write_strip(entry, number);
    for (const auto& [number, access] : enumerate(nest_.accesses)) redirect(access, number);
    write_barriers();
    DominatorTree dominators(function_);
    PromoteMemToReg({run_, ticks_}, dominators);
  }

 private:
  template <typename Kind>
  Kind* copy_of(Kind* original) {
    Value* copy = copies_.lookup(original);
    return copy != nullptr ? cast<Kind>(copy) : original;
  }
  BasicBlock* new_block(const char* name) {
    return BasicBlock::Create(function_.getContext(), name, &function_);
  }
  Value* run() { return builder_.CreateLoad(builder_.getPtrTy(), run_); }
  void enter() {
    builder_.CreateStore(
        call_runtime(builder_, offsetof(Runtime, enter), builder_.getPtrTy(), {loop_}), run_);
  }
  void leave() { call_runtime(builder_, offsetof(Runtime, leave), builder_.getVoidTy(), {run()}); }

  void copy_blocks() {
    SmallVector<BasicBlock*> blocks;
    for (BasicBlock* block : root_.blocks()) {
      copies_[block] = blocks.emplace_back(CloneBasicBlock(block, copies_, ".far", &function_));
    }
    remapInstructionsInBlocks(blocks, copies_);
    for (BasicBlock* block : blocks) {
      for (Instruction& instruction : *block) {
        // These speak of the program's addresses, and not of the stage's.
        instruction.setAAMetadata(AAMDNodes());
        instruction.setMetadata(LLVMContext::MD_invariant_load, nullptr);
        instruction.setMetadata(LLVMContext::MD_invariant_group, nullptr);
        instruction.setMetadata(LLVMContext::MD_nontemporal, nullptr);
      }
    }
    for (const Scout::Entry& entry : scout_.entries) {
      copy_of(entry.loop->getLoopLatch())
          ->getTerminator()
          ->setMetadata(LLVMContext::MD_loop, leave_as_it_is(function_.getContext()));
    }
  }

  void write_exits() {
    for (BasicBlock* block : root_.blocks()) {
      Instruction* branch = copy_of(block)->getTerminator();
      builder_.SetCurrentDebugLocation(branch->getDebugLoc());
      for (unsigned index = 0; index < branch->getNumSuccessors(); ++index) {
        BasicBlock* exit = branch->getSuccessor(index);
        if (root_.contains(block->getTerminator()->getSuccessor(index))) continue;
        BasicBlock* from = branch->getParent();
        // An invoke has left already.
        if (!isa<InvokeInst>(branch)) {
          builder_.SetInsertPoint(from = new_block("far.exit"));
          leave();
          builder_.CreateBr(exit);
          branch->setSuccessor(index, from);
        }
        for (PHINode& phi : exit->phis())
          phi.addIncoming(copy_of(phi.getIncomingValueForBlock(block)), from);
      }
    }
  }

  /// The native loop starts from `native_`, which the copy can also go to, before any iteration.
  void write_choice() {
    BasicBlock* header = root_.getHeader();
    BasicBlock* choice = new_block("far.choice");
    BasicBlock* test = new_block("far.test");
    BasicBlock* start = new_block("far.start");
    native_ = BasicBlock::Create(function_.getContext(), "far.native", &function_, header);
    before_->getTerminator()->replaceSuccessorWith(header, choice);
    builder_.SetCurrentDebugLocation(root_.getStartLoc());
    builder_.SetInsertPoint(choice);
    builder_.CreateCondBr(has_runtime(builder_), test, native_);
    builder_.SetInsertPoint(test);
    Value* wake = read_shared(builder_, field(builder_, loop_, offsetof(loops::Loop, wake)));
    builder_.CreateCondBr(builder_.CreateICmpUGT(read_clock(builder_), wake), start, native_,
                          seldom(function_.getContext()));
    builder_.SetInsertPoint(start);
    builder_.CreateStore(Constant::getNullValue(builder_.getPtrTy()), run_);
    builder_.CreateStore(builder_.getInt64(0), ticks_);
    builder_.CreateBr(copy_of(header));
    copy_of(header)->replacePhiUsesWith(before_, start);

    builder_.SetInsertPoint(native_);
    for (PHINode& phi : header->phis()) {
      PHINode* first = builder_.CreatePHI(phi.getType(), 3);
      for (BasicBlock* from : {choice, test})
        first->addIncoming(phi.getIncomingValueForBlock(before_), from);
      phi.setIncomingValueForBlock(before_, first);
    }
    builder_.CreateBr(header);
    header->replacePhiUsesWith(before_, native_);
  }

  void write_strip(const Scout::Entry& entry, std::size_t number) {
    Instruction* body = copy_of(entry.loop->getHeader())->getFirstNonPHI();
    builder_.SetInsertPoint(body);
    builder_.SetCurrentDebugLocation(entry.loop->getStartLoc());
    Value* left = builder_.CreateSub(builder_.CreateLoad(builder_.getInt64Ty(), ticks_),
                                     builder_.getInt64(ticks_of(*entry.loop)));
    builder_.CreateStore(left, ticks_);
    builder_.SetInsertPoint(SplitBlockAndInsertIfThen(builder_.CreateIsNeg(left), body, false,
                                                      seldom(function_.getContext())));
    Value* next =
        call_runtime(builder_, offsetof(Runtime, turn), builder_.getPtrTy(), {loop_, run()});
    builder_.CreateStore(next, run_);
    for (const auto& [value, place] : entry.inputs)
      builder_.CreateStore(copy_of(value), input_of(builder_, next, place));
    builder_.CreateStore(call_runtime(builder_, offsetof(Runtime, plan), builder_.getInt64Ty(),
                                      {next, builder_.getInt64(number)}),
                         ticks_);
    if (entry.loop != &root_) return;

    // A run that is not awake needs no leave().
    builder_.SetInsertPoint(body);
    Value* is_awake = builder_.CreateLoad(builder_.getInt64Ty(),
                                          field(builder_, run(), offsetof(loops::Run, is_awake)));
    Instruction* back = SplitBlockAndInsertIfThen(builder_.CreateIsNull(is_awake), body, false,
                                                  seldom(function_.getContext()));
    back->setSuccessor(0, native_);
    for (PHINode& phi : root_.getHeader()->phis()) {
      cast<PHINode>(phi.getIncomingValueForBlock(native_))
          ->addIncoming(copy_of(&phi), back->getParent());
    }
  }

  void redirect(const Access& access, std::size_t site) {
    Instruction* instruction = copy_of(access.instruction);
    Type* word = builder_.getInt64Ty();
    builder_.SetInsertPoint(instruction);
    Value* address = builder_.CreatePtrToInt(instruction->getOperand(access.operand), word);
    const auto ask = [&] {
      return call_runtime(builder_, offsetof(Runtime, access), word,
                          {run(), builder_.getInt64(site), address});
    };
    Value* place = nullptr;
    if (!access.stays_near) {
      place = ask();
    } else {
      const auto read = [&](std::size_t member) {
        return builder_.CreateLoad(
            word, field(builder_, run(),
                        offsetof(loops::Run, windows) + site * sizeof(loops::Window) + member));
      };
      Value* offset = builder_.CreateSub(address, read(offsetof(loops::Window, first)));
      Value* is_outside = builder_.CreateICmpUGE(offset, read(offsetof(loops::Window, room)));
      Value* shifted = builder_.CreateAdd(address, read(offsetof(loops::Window, shift)));
      BasicBlock* inside = builder_.GetInsertBlock();
      builder_.SetInsertPoint(SplitBlockAndInsertIfThen(is_outside, instruction, false,
                                                        seldom(function_.getContext())));
      Value* answer = ask();
      BasicBlock* outside = builder_.GetInsertBlock();
      builder_.SetInsertPoint(instruction);
      PHINode* either = builder_.CreatePHI(word, 2);
      either->addIncoming(shifted, inside);
      either->addIncoming(answer, outside);
      place = either;
    }
    instruction->setOperand(access.operand, builder_.CreateIntToPtr(place, builder_.getPtrTy()));
  }

  void write_barriers() {
    for (Instruction* original : nest_.barriers) {
      Instruction* barrier = copy_of(original);
      builder_.SetInsertPoint(barrier);
      leave();
      auto* invoke = dyn_cast<InvokeInst>(barrier);
      if (invoke == nullptr) {
        builder_.SetInsertPoint(barrier->getNextNode());
        enter();
      } else if (root_.contains(cast<InvokeInst>(original)->getNormalDest())) {
        builder_.SetInsertPoint(new_block("far.returned"));
        enter();
        builder_.CreateBr(invoke->getNormalDest());
        invoke->getNormalDest()->replacePhiUsesWith(invoke->getParent(), builder_.GetInsertBlock());
        invoke->setNormalDest(builder_.GetInsertBlock());
      }
    }
    for (BasicBlock* block : root_.blocks()) {
      if (!block->isLandingPad()) continue;
      builder_.SetInsertPoint(copy_of(block)->getLandingPadInst()->getNextNode());
      enter();
    }
  }

  const Nest& nest_;
  const Scout& scout_;
  const Loop& root_;
  Function& function_;
  IRBuilder<> builder_;
  GlobalVariable* loop_;
  ValueToValueMapTy copies_;
  AllocaInst* run_ = nullptr;
  AllocaInst* ticks_ = nullptr;
  BasicBlock* before_ = nullptr;
  BasicBlock* native_ = nullptr;
};

}  // namespace

void add_staged_copy(const Nest& nest, const Scout& scout) { CopyWriter(nest, scout).write(); }

}  // namespace far::compiler
