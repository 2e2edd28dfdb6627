#pragma once

#include "compiler/plugin/nests.h"

namespace far::compiler {

/// Tells the shim of long ranges that the function goes through in order, outside the nests. Those
/// that it overwrites need not be fetched. Those that it reads are fetched in long lines from their
/// start, if it `is_profiled` as losing time. Returns whether it changed anything, and keeps the
/// loops and the dominators up to date.
bool add_range_hints(llvm::Function& function, llvm::ArrayRef<Nest> nests, bool is_profiled,
                     const Analyses& analyses);

}  // namespace far::compiler
