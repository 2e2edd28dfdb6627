#pragma once

#include <llvm/IR/IRBuilder.h>

#include "proto/compiled_loops.h"

/// Emits the uses of proto/compiled_loops.h.
namespace far::compiler {

/// The address so many bytes into one of its structures.
llvm::Value* field(llvm::IRBuilderBase& builder, llvm::Value* structure, std::size_t offset);
/// Where the scout's input of this number lies.
llvm::Value* input_of(llvm::IRBuilderBase& builder, llvm::Value* run, std::size_t number);

/// One of the shim's, which is null where that is not loaded.
llvm::Constant* weak_table(llvm::IRBuilderBase& builder, const char* name, std::size_t size);
/// Whether libfar.so is loaded. Nothing below may run otherwise.
llvm::Value* has_runtime(llvm::IRBuilderBase& builder);
llvm::Value* read_clock(llvm::IRBuilderBase& builder);
/// Of a word that other threads may write.
llvm::Value* read_shared(llvm::IRBuilderBase& builder, llvm::Value* address);
/// Calls the member of Runtime at `offset`.
llvm::Value* call_runtime(llvm::IRBuilderBase& builder, std::size_t offset, llvm::Type* result,
                          llvm::ArrayRef<llvm::Value*> arguments);

/// Weights for a branch whose first successor is rare.
llvm::MDNode* seldom(llvm::LLVMContext& context);

void add_note(llvm::Module& module, const loops::Note& note);

}  // namespace far::compiler
