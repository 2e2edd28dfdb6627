#pragma once

#include "compiler/plugin/slice.h"

namespace far::compiler {

/// A function that runs a nest's slice ahead of the program, and tells the shim of each address.
/// It stores nothing, and reads only what Runtime::look gives it. Every value may be unknown; it
/// guesses a branch on such a value, and divides by no number that could trap.
struct Scout {
  /// A value that it starts from, and the number of its place in Run::inputs.
  using Input = std::pair<llvm::Value*, std::size_t>;
  struct Entry {
    const llvm::Loop* loop;
    std::vector<Input> inputs;
  };

  llvm::Function* function;
  /// One for each loop of the nest, in the order of the headers' numbers.
  std::vector<Entry> entries;
};

Scout make_scout(const Nest& nest, const Slice& slice, const Analyses& analyses);

inline std::int64_t ticks_of(const llvm::Loop& loop) {
  return loop.isInnermost() ? 1 : loops::kTicksOfOuterLoop;
}

}  // namespace far::compiler
