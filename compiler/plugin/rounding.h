#pragma once

#include "compiler/plugin/accesses.h"

/// A result must not depend on what was far. But fast math lets later passes round a loop and its
/// copy in different ways.
namespace far::compiler {

/// Whether it has fast math.
bool is_loose(const llvm::Instruction& instruction);

/// Whether fix_rounding() would cost the native loop little: all such arithmetic lies in loops that
/// jump about, which are seldom vectorised anyway.
bool can_fix_rounding(const llvm::Loop& root, llvm::ArrayRef<Access> accesses,
                      const llvm::LoopInfo& loops);

/// Has each operation rounded by itself, in its present order.
void fix_rounding(const llvm::Loop& root);

}  // namespace far::compiler
