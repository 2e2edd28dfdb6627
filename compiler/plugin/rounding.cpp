#include "compiler/plugin/rounding.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>

namespace far::compiler {

using namespace llvm;

namespace {

/// These let the code generator treat every instruction of a function as loose.
constexpr std::array kLicences{"unsafe-fp-math", "approx-func-fp-math", "no-infs-fp-math",
                               "no-nans-fp-math", "no-signed-zeros-fp-math"};

}  // namespace

bool is_loose(const Instruction& instruction) {
  return isa<FPMathOperator>(instruction) && instruction.getFastMathFlags().any();
}

bool can_fix_rounding(const Loop& root, ArrayRef<Access> accesses, const LoopInfo& loops) {
  return all_of(root.blocks(), [&](const BasicBlock* block) {
    return none_of(*block, is_loose) || any_of(accesses, [&](const Access& any) {
             return any.site.walk == loops::Site::Walk::irregular && !any.stays_near &&
                    loops.getLoopFor(block)->contains(any.instruction);
           });
  });
}

void fix_rounding(const Loop& root) {
  for (BasicBlock* block : root.blocks()) {
    for (Instruction& instruction : make_early_inc_range(*block)) {
      if (!is_loose(instruction)) continue;
      instruction.copyFastMathFlags(FastMathFlags());
      for (const char* licence : kLicences) block->getParent()->removeFnAttr(licence);
      if (!isa<BinaryOperator, IntrinsicInst>(instruction)) continue;
      // The code generator follows the command line too, and not only an instruction's flags.
      IRBuilder<> builder(instruction.getNextNode());
      Value* fence = builder.CreateArithmeticFence(&instruction, instruction.getType());
      instruction.replaceUsesWithIf(fence, [&](const Use& use) { return use.getUser() != fence; });
    }
  }
}

}  // namespace far::compiler
