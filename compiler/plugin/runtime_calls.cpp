#include "compiler/plugin/runtime_calls.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include <bit>

namespace far::compiler {

using namespace llvm;

namespace {

Constant* runtime(IRBuilderBase& builder) {
  return weak_table(builder, loops::kRuntimeSymbol, sizeof(loops::Runtime));
}

Value* read_member(IRBuilderBase& builder, std::size_t offset) {
  return builder.CreateLoad(builder.getPtrTy(), field(builder, runtime(builder), offset));
}

}  // namespace

Value* field(IRBuilderBase& builder, Value* structure, std::size_t offset) {
  return builder.CreateConstGEP1_64(builder.getInt8Ty(), structure, offset);
}

Value* input_of(IRBuilderBase& builder, Value* run, std::size_t number) {
  return field(builder, run, offsetof(loops::Run, inputs) + number * loops::kLongestValue);
}

Constant* weak_table(IRBuilderBase& builder, const char* name, std::size_t size) {
  Module& module = *builder.GetInsertBlock()->getModule();
  Type* type = ArrayType::get(builder.getInt8Ty(), size);
  return module.getOrInsertGlobal(name, type, [&] {
    return new GlobalVariable(module, type, true, GlobalValue::ExternalWeakLinkage, nullptr, name);
  });
}

Value* has_runtime(IRBuilderBase& builder) { return builder.CreateIsNotNull(runtime(builder)); }

Value* read_clock(IRBuilderBase& builder) {
  return read_shared(builder, read_member(builder, offsetof(loops::Runtime, clock)));
}

Value* read_shared(IRBuilderBase& builder, Value* address) {
  LoadInst* load = builder.CreateLoad(builder.getInt64Ty(), address);
  load->setAtomic(AtomicOrdering::Unordered);
  return load;
}

Value* call_runtime(IRBuilderBase& builder, std::size_t offset, Type* result,
                    ArrayRef<Value*> arguments) {
  SmallVector<Type*> types;
  for (const Value* argument : arguments) types.push_back(argument->getType());
  CallInst* call = builder.CreateCall(FunctionType::get(result, types, false),
                                      read_member(builder, offset), arguments);
  call->setDoesNotThrow();
  return call;
}

MDNode* seldom(LLVMContext& context) { return MDBuilder(context).createBranchWeights(1, 2000); }

void add_note(Module& module, const loops::Note& note) {
  const auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof note>>(note);
  Constant* content = ConstantDataArray::get(module.getContext(), bytes);
  auto* variable = new GlobalVariable(module, content->getType(), true, GlobalValue::PrivateLinkage,
                                      content, "far.note");
  variable->setSection(".note.far");
  variable->setAlignment(Align(alignof(loops::Note)));
  appendToCompilerUsed(module, variable);
}

}  // namespace far::compiler
