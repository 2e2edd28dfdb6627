#pragma once

#include <llvm/IR/Function.h>
#include <llvm/Support/Error.h>

#include <vector>

namespace far::compiler {

/// Machine code and constants that run at any address, and refer to nothing outside themselves.
struct Image {
  std::vector<std::uint8_t> bytes;
  std::uint32_t entry = 0;
  std::uint32_t cpu_level = 1;
};

/// Compiles `body` and its `callees` once more, apart from the program, so that no flag of the
/// program's build or link can reach the result.
llvm::Expected<Image> make_image(const llvm::Function& body,
                                 llvm::ArrayRef<llvm::Function*> callees);

}  // namespace far::compiler
