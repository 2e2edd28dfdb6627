#include "compiler/plugin/offload/offload.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/ScalarEvolutionExpander.h>

#include <bit>

#include "compiler/plugin/nests.h"
#include "compiler/plugin/offload/body.h"
#include "compiler/plugin/offload/image.h"
#include "compiler/plugin/rounding.h"
#include "compiler/plugin/runtime_calls.h"
#include "proto/offload_slices.h"

namespace far::compiler {

using namespace llvm;
using offload::Call;

namespace {

/// The annotation, and the attribute that stands for it from then on.
constexpr const char* kMark = "far_offload";
constexpr std::size_t kWord = sizeof(std::uint64_t);

Constant* add_kernel(Function& body, const Image& image, offload::Shape shape) {
  Module& module = *body.getParent();
  LLVMContext& context = module.getContext();
  const auto add_global = [&](Constant* content, bool is_constant, const char* name) {
    auto* variable = new GlobalVariable(module, content->getType(), is_constant,
                                        GlobalValue::PrivateLinkage, content, name);
    variable->setAlignment(Align(kWord));
    return variable;
  };
  shape.entry = image.entry;
  shape.cpu_level = image.cpu_level;
  const auto shape_bytes = std::bit_cast<std::array<std::uint8_t, sizeof shape>>(shape);
  const std::array<std::uint8_t, sizeof(offload::Kernel::notes)> notes{};
  return add_global(
      ConstantStruct::getAnon(
          {&body, add_global(ConstantDataArray::get(context, image.bytes), true, "far.image"),
           ConstantInt::get(Type::getInt64Ty(context), image.bytes.size()),
           ConstantDataArray::get(context, shape_bytes), ConstantDataArray::get(context, notes)}),
      false, "far.kernel");
}

/// The words of a Call that describe a scan, by their offsets.
using Words = SmallVector<std::pair<std::size_t, Value*>>;

/// Returns whether it spans enough to be worth a call.
Value* describe_scan(const OffloadPlan& plan, IRBuilder<>& builder, ScalarEvolution& evolution,
                     Words& words) {
  if (plan.is_walk()) return builder.getTrue();
  SCEVExpander expander(evolution, evolution.getDataLayout(), "far");
  const auto put = [&](std::size_t offset, const SCEV* value) {
    Value* expanded = expander.expandCodeFor(value, nullptr, builder.GetInsertPoint());
    return words.emplace_back(offset, to_word(builder, expanded)).second;
  };
  Value* count = put(offsetof(Call, count), plan.count);
  for (const auto& [index, step] : enumerate(plan.steps)) {
    if (step != nullptr) put(offsetof(Call, steps) + index * kWord, step);
  }
  Value* bytes = builder.getInt64(0);
  for (const auto& [index, stream] : enumerate(plan.streams)) {
    const std::size_t start = offsetof(Call, streams) + index * sizeof(offload::Stream);
    put(start + offsetof(offload::Stream, first), stream.first);
    Value* step = put(start + offsetof(offload::Stream, step), stream.step);
    words.emplace_back(start + offsetof(offload::Stream, size), builder.getInt64(stream.size));
    bytes = builder.CreateAdd(
        bytes, builder.CreateBinaryIntrinsic(Intrinsic::abs, step, builder.getFalse()));
  }
  return builder.CreateICmpUGE(builder.CreateMul(count, bytes),
                               builder.getInt64(offload::kShortestScan));
}

/// Has the loop start from wherever the shim has brought its state.
void ask_before_loop(const OffloadPlan& plan, Constant* kernel, ScalarEvolution& evolution) {
  BasicBlock* before = plan.loop->getLoopPreheader();
  Instruction* into_loop = before->getTerminator();
  IRBuilder<> builder(into_loop);
  Words words;
  Value* is_long = describe_scan(plan, builder, evolution, words);
  Constant* runtime = weak_table(builder, offload::kRuntimeSymbol, sizeof(offload::Runtime));
  const auto member = [&](std::size_t offset) {
    return builder.CreateLoad(builder.getPtrTy(), field(builder, runtime, offset));
  };
  Instruction* look = SplitBlockAndInsertIfThen(
      builder.CreateAnd(is_long, builder.CreateIsNotNull(runtime)), into_loop, false);
  BasicBlock* looking = look->getParent();
  builder.SetInsertPoint(look);
  Value* is_on =
      builder.CreateIsNotNull(read_shared(builder, member(offsetof(offload::Runtime, is_on))));
  BasicBlock* after = into_loop->getParent();
  BasicBlock* asking =
      BasicBlock::Create(builder.getContext(), "far.offload", after->getParent(), after);
  builder.CreateCondBr(is_on, asking, after, seldom(builder.getContext()));
  look->eraseFromParent();

  builder.SetInsertPoint(asking);
  // Not in the function's frame, of which a recursion may have very many.
  Value* stack = builder.CreateStackSave();
  AllocaInst* call =
      builder.CreateAlloca(ArrayType::get(builder.getInt64Ty(), sizeof(Call) / kWord));
  builder.CreateMemSet(call, builder.getInt8(0), sizeof(Call), Align(kWord));
  SmallVector<Value*> values;
  for (const PHINode* phi : plan.state) values.push_back(phi->getIncomingValueForBlock(after));
  for (Value* input : plan.inputs) {
    auto* load = dyn_cast<Instruction>(input);
    if (plan.hoisted.contains(load)) {
      input = load = builder.Insert(load->clone());
      load->dropUBImplyingAttrsAndMetadata();
    }
    values.push_back(input);
  }
  for (const auto& [index, value] : enumerate(values))
    words.emplace_back(offsetof(Call, values) + index * kWord, to_word(builder, value));
  for (const auto& [offset, word] : words) builder.CreateStore(word, field(builder, call, offset));
  builder
      .CreateCall(
          FunctionType::get(builder.getVoidTy(), {builder.getPtrTy(), builder.getPtrTy()}, false),
          member(offsetof(offload::Runtime, advance)), {kernel, call})
      ->setDoesNotThrow();
  for (const auto& [index, phi] : enumerate(plan.state)) {
    Value* word = builder.CreateLoad(builder.getInt64Ty(),
                                     field(builder, call, offsetof(Call, values) + index * kWord));
    PHINode* start = PHINode::Create(phi->getType(), 3, "", after->begin());
    start->addIncoming(values[index], before);
    start->addIncoming(values[index], looking);
    start->addIncoming(from_word(builder, word, phi->getType()), asking);
    phi->setIncomingValueForBlock(after, start);
  }
  builder.CreateStackRestore(stack);
  builder.CreateBr(after);
}

const char* kind_of(const OffloadPlan& plan) {
  if (plan.is_walk()) return "can be offloaded to one node, as a walk";
  if (!offload::is_parallel(plan.shape)) return "can be offloaded, as a scan in order";
  return plan.stores.empty() ? "can be offloaded, as a parallel reduction"
                             : "can be offloaded, as a parallel filter";
}

bool chases_pointers(const OffloadPlan& plan, const Analyses& analyses) {
  for (BasicBlock* block : plan.loop->blocks()) {
    for (Instruction& instruction : *block) {
      for (Access access : accesses_of(instruction)) {
        classify(access, *plan.loop, analyses);
        if (access.is_chained) return true;
      }
    }
  }
  return false;
}

bool has_scan_inside(Loop& loop, const Analyses& analyses) {
  constexpr unsigned kFew = 1024;
  const auto nest = loop.getLoopsInPreorder();
  return any_of(drop_begin(nest), [&](Loop* inner) {
    const unsigned most = analyses.evolution.getSmallConstantMaxTripCount(inner);
    const std::optional<OffloadPlan> plan = expectedToStdOptional(plan_offload(*inner, analyses));
    return plan && !plan->is_walk() && (most == 0 || most > kFew);
  });
}

/// Null if the loop is left as it was. Inside a walk, only a scan is worth a kernel of its own.
Function* offload_loop(Loop& loop, bool& is_in_walk, const Analyses& analyses) {
  const bool marked = is_marked(*loop.getHeader()->getParent());
  const auto leave = [&](const Twine& reason) {
    analyses.remarks.emit([&] {
      return OptimizationRemarkMissed(kPassName, "Local", loop.getStartLoc(), loop.getHeader())
             << ("not offloaded: " + reason).str();
    });
    return nullptr;
  };
  Expected<OffloadPlan> plan = plan_offload(loop, analyses);
  if (plan && plan->has_fast_math && marked) {
    fix_rounding(loop);
    plan = plan_offload(loop, analyses);
  }
  if (!plan) {
    const std::string reason = toString(plan.takeError());
    return marked ? leave(reason) : nullptr;
  }
  if (plan->is_walk() && is_in_walk) return nullptr;
  if (plan->is_walk() && !chases_pointers(*plan, analyses) &&
      (!marked || has_scan_inside(loop, analyses)))
    return nullptr;
  if (!marked && plan->has_fast_math)
    return leave("it has fast math, and its function is not marked");
  if (!marked && !plan->computes_little) return leave("it computes much for what it reads");
  Function* body = make_body(*plan);
  Expected<Image> image = make_image(*body, plan->callees.getArrayRef());
  if (!image) {
    body->eraseFromParent();
    return leave(toString(image.takeError()));
  }
  report_done(loop, kind_of(*plan), analyses.remarks);
  is_in_walk = is_in_walk || plan->is_walk();
  ask_before_loop(*plan, add_kernel(*body, *image, plan->shape), analyses.evolution);
  return body;
}

}  // namespace

void keep_marks(Module& module) {
  const GlobalVariable* annotations = module.getNamedGlobal("llvm.global.annotations");
  if (annotations == nullptr) return;
  for (const Use& entry : annotations->getInitializer()->operands()) {
    const auto* fields = cast<ConstantStruct>(entry);
    auto* function = dyn_cast<Function>(fields->getOperand(0));
    StringRef text;
    if (function == nullptr || !getConstantStringInfo(fields->getOperand(1), text) || text != kMark)
      continue;
    function->addFnAttr(kMark);
    if (!function->hasFnAttribute(Attribute::AlwaysInline))
      function->addFnAttr(Attribute::NoInline);
  }
}

bool is_marked(const Function& function) { return function.hasFnAttribute(kMark); }

SmallVector<Function*> offload_loops(function_ref<Analyses()> analyse_afresh) {
  SmallVector<Function*> bodies;
  std::optional<Analyses> analyses(analyse_afresh());
  // By their headers, since each change makes the loops anew. Outer ones come first.
  SmallVector<std::pair<BasicBlock*, bool>> pending;
  for (const Loop* loop : analyses->loops) pending.emplace_back(loop->getHeader(), false);
  while (!pending.empty()) {
    auto [header, is_in_walk] = pending.pop_back_val();
    if (Function* body = offload_loop(*analyses->loops.getLoopFor(header), is_in_walk, *analyses)) {
      bodies.push_back(body);
      analyses.emplace(analyse_afresh());
    }
    for (const Loop* inner : *analyses->loops.getLoopFor(header))
      pending.emplace_back(inner->getHeader(), is_in_walk);
  }
  return bodies;
}

}  // namespace far::compiler
