#include "compiler/plugin/offload/image.h"

#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/Endian.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "proto/offload_kernel.h"

namespace far::compiler {

using namespace llvm;

namespace {

constexpr const char* kEntry = "far_entry";
constexpr std::array kCpus{"x86-64", "x86-64-v2", "x86-64-v3"};

bool has_feature(const Function& function, StringRef feature) {
  return is_contained(split(function.getFnAttribute("target-features").getValueAsString(), ','),
                      feature);
}

/// Declares each intrinsic, and copies each table, that the functions turn out to use.
class Importer final : public ValueMaterializer {
 public:
  explicit Importer(Module& target) : target_(target) {}

  Value* materialize(Value* value) override {
    if (const auto* function = dyn_cast<Function>(value))
      return target_.getOrInsertFunction(function->getName(), function->getFunctionType())
          .getCallee();
    auto* table = dyn_cast<GlobalVariable>(value);
    if (table == nullptr) return nullptr;
    auto* copy =
        new GlobalVariable(target_, table->getValueType(), true, GlobalValue::PrivateLinkage,
                           table->hasInitializer() ? table->getInitializer() : nullptr);
    copy->setAlignment(table->getAlign());
    return copy;
  }

 private:
  Module& target_;
};

void copy_functions(ArrayRef<const Function*> functions, Module& target) {
  ValueToValueMapTy copies;
  for (const Function* function : functions) {
    Function* copy =
        Function::Create(function->getFunctionType(), GlobalValue::InternalLinkage, "", target);
    copies[function] = copy;
    for (auto [from, to] : zip(function->args(), copy->args())) copies[&from] = &to;
  }
  Importer importer(target);
  for (const Function* function : functions) {
    auto* copy = cast<Function>(copies[function]);
    SmallVector<ReturnInst*> returns;
    CloneFunctionInto(copy, function, copies, CloneFunctionChangeType::DifferentModule, returns, "",
                      nullptr, nullptr, &importer);
    copy->setLinkage(GlobalValue::InternalLinkage);
    copy->setSection("");
    copy->clearMetadata();
    copy->setAttributes(copy->getAttributes().removeFnAttributes(target.getContext()));
    copy->setDoesNotThrow();
    copy->addFnAttr("no-jump-tables", "true");
  }
  StripDebugInfo(target);
  auto* entry = cast<Function>(copies[functions.front()]);
  entry->setName(kEntry);
  entry->setLinkage(GlobalValue::ExternalLinkage);
  entry->setVisibility(GlobalValue::HiddenVisibility);
}

SmallString<0> compile(Module& module, TargetMachine& machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager calls;
  ModuleAnalysisManager modules;
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = true;
  PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2).run(module, modules);

  SmallString<0> object;
  raw_svector_ostream stream(object);
  legacy::PassManager generator;
  machine.addPassesToEmitFile(generator, stream, nullptr, CodeGenFileType::ObjectFile);
  generator.run(module);
  return object;
}

/// Lays the sections end to end, and fills in their references to each other.
Expected<Image> link(const object::ObjectFile& file) {
  Image image;
  DenseMap<std::uint64_t, std::uint64_t> starts;
  for (const object::ELFSectionRef section : file.sections()) {
    if ((section.getFlags() & ELF::SHF_ALLOC) == 0 || section.getType() != ELF::SHT_PROGBITS)
      continue;
    image.bytes.resize(starts[section.getIndex()] =
                           alignTo(image.bytes.size(), section.getAlignment()));
    append_range(image.bytes, cantFail(section.getContents()));
  }
  const auto address_of = [&](const object::SymbolRef& symbol) -> std::optional<std::uint64_t> {
    const object::section_iterator section = cantFail(symbol.getSection());
    if (section == file.section_end() || !starts.contains(section->getIndex())) return {};
    return starts[section->getIndex()] + cantFail(symbol.getValue());
  };
  for (const object::SectionRef& list : file.sections()) {
    const object::section_iterator section = cantFail(list.getRelocatedSection());
    if (section == file.section_end() || !starts.contains(section->getIndex())) continue;
    for (const object::ELFRelocationRef reference : list.relocations()) {
      const std::optional<std::uint64_t> target = address_of(*reference.getSymbol());
      if (!target ||
          (reference.getType() != ELF::R_X86_64_PC32 && reference.getType() != ELF::R_X86_64_PLT32))
        return createStringError("it needs " + cantFail(reference.getSymbol()->getName()) +
                                 ", from a library");
      const std::uint64_t place = starts[section->getIndex()] + reference.getOffset();
      support::endian::write32le(&image.bytes[place],
                                 *target + cantFail(reference.getAddend()) - place);
    }
  }
  for (const object::SymbolRef& symbol : file.symbols()) {
    if (cantFail(symbol.getName()) == kEntry) image.entry = address_of(symbol).value_or(0);
  }
  if (image.bytes.size() > offload::kLargestImage)
    return createStringError("its code and its tables come to over 32 KiB");
  return image;
}

}  // namespace

Expected<Image> make_image(const Function& body, ArrayRef<Function*> callees) {
  // Whether a multiply and an add round once or twice must be as in the program.
  const bool fuses = has_feature(body, "+fma");
  if (any_of(callees,
             [&](const Function* callee) { return has_feature(*callee, "+fma") != fuses; }) ||
      has_feature(body, "+fma4")) {
    return createStringError("a node could round its arithmetic differently");
  }
  const std::uint32_t level = fuses || has_feature(body, "+avx2") ? 3
                              : has_feature(body, "+sse4.2")      ? 2
                                                                  : 1;
  TargetOptions options;
  options.AllowFPOpFusion = fuses ? FPOpFusion::Standard : FPOpFusion::Strict;
  const std::string& triple = body.getParent()->getTargetTriple();
  std::string problem;
  const Target* target = TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) return createStringError(problem);
  const std::unique_ptr<TargetMachine> machine(
      target->createTargetMachine(triple, kCpus.at(level - 1), "", options, Reloc::PIC_));

  Module module("far-kernel", body.getContext());
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  module.setIsNewDbgInfoFormat(body.getParent()->IsNewDbgInfoFormat);
  SmallVector<const Function*> functions{&body};
  append_range(functions, callees);
  copy_functions(functions, module);
  const SmallString<0> object = compile(module, *machine);
  auto file = object::ObjectFile::createObjectFile(MemoryBufferRef(object, ""));
  if (!file) return file.takeError();
  Expected<Image> image = link(**file);
  if (image) image->cpu_level = level;
  return image;
}

}  // namespace far::compiler
