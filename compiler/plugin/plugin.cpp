// Clang loads this, and runs the pass after inlining but before it vectorises and unrolls.

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/GlobalsModRef.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Passes/PassPlugin.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/Transforms/Utils/LoopSimplify.h>
#include <llvm/Transforms/Utils/LoopUtils.h>

#include "compiler/plugin/fusion.h"
#include "compiler/plugin/offload/offload.h"
#include "compiler/plugin/profiled.h"
#include "compiler/plugin/range_hints.h"
#include "compiler/plugin/rounding.h"
#include "compiler/plugin/runtime_calls.h"
#include "compiler/plugin/staged_copy.h"

namespace far::compiler {
namespace {

using namespace llvm;

/// Marks a function that has been through the pass, since bitcode can be compiled again.
constexpr const char* kDone = "far-cc";

const char* find_obstacle(const Function& function) {
  const Triple target(function.getParent()->getTargetTriple());
  if (target.getArch() != Triple::x86_64 || target.isX32() || !target.isOSLinux())
    return "far runs only on Linux for x86-64";
  if (function.hasOptNone()) return "its function is not optimised";
  for (const auto kind : {Attribute::SanitizeAddress, Attribute::SanitizeThread,
                          Attribute::SanitizeMemory, Attribute::SanitizeHWAddress}) {
    if (function.hasFnAttribute(kind)) return "a sanitizer watches its function";
  }
  if (function.callsFunctionThatReturnsTwice()) return "its function calls setjmp or vfork";
  if (function.hasFnAttribute(Attribute::StrictFP)) return "its function has strict floating point";
  if (function.hasFnAttribute(Attribute::NoImplicitFloat) || function.isPresplitCoroutine())
    return "its function may make no ordinary call";
  return nullptr;
}

Analyses analyse(Function& function, FunctionAnalysisManager& manager) {
  return {manager.getResult<LoopAnalysis>(function),
          manager.getResult<DominatorTreeAnalysis>(function),
          manager.getResult<ScalarEvolutionAnalysis>(function),
          manager.getResult<AAManager>(function),
          manager.getResult<TargetLibraryAnalysis>(function),
          manager.getResult<OptimizationRemarkEmitterAnalysis>(function)};
}

void simplify_loops(const Analyses& analyses) {
  for (Loop* loop : SmallVector<Loop*>(analyses.loops.begin(), analyses.loops.end())) {
    simplifyLoop(loop, &analyses.dominators, &analyses.loops, &analyses.evolution, nullptr, nullptr,
                 false);
  }
}

void mark_changed(Function& function) {
  function.removeFnAttr(Attribute::Memory);
  function.removeFnAttr(Attribute::NoSync);
  function.addFnAttr(kDone);
}

void add_kernels(Function& function, FunctionAnalysisManager& manager) {
  const auto analyse_afresh = [&] {
    manager.invalidate(function, PreservedAnalyses::none());
    simplify_loops(analyse(function, manager));
    return analyse(function, manager);
  };
  for (Function* body : offload_loops(analyse_afresh)) {
    body->addFnAttr(kDone);
    mark_changed(function);
  }
}

std::vector<loops::Note> transform(Function& function, bool is_profiled, Allowance& allowance,
                                   FunctionAnalysisManager& manager) {
  for (;; manager.invalidate(function, PreservedAnalyses::none())) {
    simplify_loops(analyse(function, manager));
    if (!fuse_a_pair(analyse(function, manager))) break;
  }
  const Analyses analyses = analyse(function, manager);
  std::vector<Nest> nests = choose_nests(allowance, analyses);
  const bool has_hints = add_range_hints(function, nests, is_profiled, analyses);
  if (has_hints || !nests.empty()) mark_changed(function);
  if (nests.empty()) return {};

  for (const Nest& nest : nests) fix_rounding(*nest.root);
  for (const Nest& nest : nests)
    formLCSSARecursively(*nest.root, analyses.dominators, &analyses.loops, &analyses.evolution);
  const PostDominatorTree post_dominators(function);
  std::vector<Scout> scouts;
  for (Nest& nest : nests) {
    scouts.push_back(make_scout(nest, Slice(nest, analyses, post_dominators), analyses));
    report(nest, analyses);
  }
  std::vector<loops::Note> notes;
  for (const auto& [nest, scout] : zip(nests, scouts)) {
    add_staged_copy(nest, scout);
    notes.push_back(nest.note);
  }
  return notes;
}

struct FarPass : PassInfoMixin<FarPass> {
  static PreservedAnalyses run(Module& module, ModuleAnalysisManager& modules) {
    auto& manager = modules.getResult<FunctionAnalysisManagerModuleProxy>(module).getManager();
    const auto profiled = find_profiled(module);
    Allowance allowance(module, profiled.has_value());
    loops::Note all{.line = UINT32_MAX};
    for (Function* function : SmallVector<Function*>(make_pointer_range(module))) {
      if (function->isDeclarationForLinker() || function->hasFnAttribute(kDone)) continue;
      const char* obstacle = find_obstacle(*function);
      const bool is_chosen = is_marked(*function) || (profiled && profiled->contains(function));
      if (obstacle == nullptr && is_chosen) add_kernels(*function, manager);
      if (profiled && !profiled->contains(function))
        obstacle = "the profile shows little time lost in its function";
      if (obstacle != nullptr) {
        OptimizationRemarkEmitter remarks(function, nullptr);
        if (!remarks.enabled()) continue;
        for (const Loop* loop : manager.getResult<LoopAnalysis>(*function).getLoopsInPreorder()) {
          report_left(*loop, obstacle, remarks);
        }
        continue;
      }
      for (const loops::Note& note :
           transform(*function, profiled.has_value(), allowance, manager)) {
        all.line = std::min(all.line, note.line);
        all.ways = std::max(all.ways, note.ways);
      }
      manager.invalidate(*function, PreservedAnalyses::none());
    }
    if (all.ways != 0) add_note(module, all);
    return PreservedAnalyses::none();
  }
};

struct MarkPass : PassInfoMixin<MarkPass> {
  static PreservedAnalyses run(Module& module, ModuleAnalysisManager&) {
    keep_marks(module);
    return PreservedAnalyses::all();
  }
};

void add_pass(PassBuilder& builder) {
  builder.registerPipelineStartEPCallback(
      [](ModulePassManager& passes, OptimizationLevel) { passes.addPass(MarkPass()); });
  builder.registerOptimizerEarlyEPCallback([](ModulePassManager& passes, OptimizationLevel) {
    passes.addPass(FarPass());
    // The shim now gets the addresses of globals whose addresses nobody took.
    passes.addPass(RecomputeGlobalsAAPass());
  });
}

}  // namespace
}  // namespace far::compiler

extern "C" __attribute__((visibility("default"))) llvm::PassPluginLibraryInfo
llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, far::compiler::kPassName, "1", far::compiler::add_pass};
}
