#include <llvm/Passes/PassPlugin.h>

extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "far-cc", "1", [](llvm::PassBuilder&) {}};
}
