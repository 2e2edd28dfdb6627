#pragma once

#include <llvm/IR/PassManager.h>

#include "compiler/plugin/accesses.h"

/// Gives loops a kernel, with which the shim can run them on the nodes.
namespace far::compiler {

/// Finds the functions that have FAR_OFFLOAD. Call it before inlining, which would lose the mark.
void keep_marks(llvm::Module& module);
bool is_marked(const llvm::Function& function);

/// Takes every loop that it can of a marked function, and of any other those that compute little.
/// Returns the bodies that it added to the module.
llvm::SmallVector<llvm::Function*> offload_loops(llvm::function_ref<Analyses()> analyse_afresh);

}  // namespace far::compiler
