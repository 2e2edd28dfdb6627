#pragma once

#include "compiler/plugin/accesses.h"
#include "proto/offload_kernel.h"

/// LLVM's own search refuses a sum that also says where to store, which is what a filter has.
namespace far::compiler {

struct Reduction {
  offload::Role role = offload::Role::carried;
  /// Every instruction whose value depends on it.
  llvm::SmallVector<llvm::Instruction*> members;
  /// Not zero if it is a sum that moves every one of the loop's stores, by so many bytes for each.
  std::uint64_t stride = 0;
};

/// `phi` is in the header. It is a reduction if the loop only ever combines it with other values,
/// by one operation on integers.
Reduction find_reduction(llvm::PHINode& phi, const llvm::Loop& loop, llvm::ArrayRef<Access> stores);

}  // namespace far::compiler
