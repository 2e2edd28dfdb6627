#pragma once

#include <llvm/ADT/SmallPtrSet.h>
#include <llvm/IR/Module.h>

#include <optional>

namespace far::compiler {

using Functions = llvm::SmallPtrSet<const llvm::Function*, 16>;

/// Those that the driver has chosen from a profile, and all that they call in this module. Nothing,
/// if there is no profile.
std::optional<Functions> find_profiled(const llvm::Module& module);

}  // namespace far::compiler
