#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/plugin/offload/plan.h"

namespace far::compiler {

/// Adds an offload::Body to the loop's module, and leaves the loop as it is.
llvm::Function* make_body(const OffloadPlan& plan);

/// Between a value and its word in offload::Values.
llvm::Value* to_word(llvm::IRBuilderBase& builder, llvm::Value* value);
llvm::Value* from_word(llvm::IRBuilderBase& builder, llvm::Value* word, llvm::Type* type);

}  // namespace far::compiler
