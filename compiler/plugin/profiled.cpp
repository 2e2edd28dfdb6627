#include "compiler/plugin/profiled.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/IR/InstIterator.h>

namespace far::compiler {

using namespace llvm;

namespace {

/// Optimisers add such endings as ".part.0" and ".omp_outlined", which differ between builds.
StringRef stem_of(StringRef symbol) { return symbol.take_front(symbol.find('.', 1)); }

}  // namespace

std::optional<Functions> find_profiled(const Module& module) {
  const char* lines = std::getenv("FAR_CC_FUNCTIONS");
  if (lines == nullptr) return {};
  StringSet<> stems;
  for (const StringRef symbol : split(lines, '\n')) stems.insert(stem_of(symbol));
  SmallVector<const Function*> pending;
  for (const Function& function : module) {
    if (stems.contains(stem_of(function.getName()))) pending.push_back(&function);
  }
  Functions found;
  while (!pending.empty()) {
    const Function* function = pending.pop_back_val();
    if (!found.insert(function).second) continue;
    for (const Instruction& instruction : instructions(function)) {
      // Also those that it passes on, as to OpenMP or to pthread_create.
      for (const Value* operand : instruction.operands()) {
        if (const auto* callee = dyn_cast<Function>(operand)) pending.push_back(callee);
      }
    }
  }
  return found;
}

}  // namespace far::compiler
