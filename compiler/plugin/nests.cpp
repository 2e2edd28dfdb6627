#include "compiler/plugin/nests.h"

#include <llvm/ADT/SmallSet.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/LoopIterator.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "compiler/plugin/rounding.h"
#include "proto/shim_lines.h"

namespace far::compiler {

using namespace llvm;

namespace {

using Walk = loops::Site::Walk;

constexpr unsigned kDeepest = 3;
constexpr unsigned kMostInstructions = 600;
/// Fewer iterations make no batch.
constexpr unsigned kFewestIterations = 16;
constexpr std::uint64_t kLongestLine = kPageSize / 2;
constexpr unsigned kMostWays = 16;

bool is_scattered(const Access& access) { return access.site.walk >= Walk::strided; }

/// Accesses at constant distances from each other, such as those of one element's fields.
struct Element {
  const SCEV* start;
  std::int64_t first = INT64_MAX;
  std::int64_t end = INT64_MIN;
  SmallVector<Access*> accesses;

  std::uint64_t span() const { return end - first; }
};

std::vector<Element> elements_of(Nest& nest, ScalarEvolution& evolution) {
  std::vector<Element> elements;
  for (Access& access : nest.accesses) {
    if (!is_scattered(access)) continue;
    const SCEV* start = evolution.getSCEV(access.pointer());
    std::int64_t length = access.site.size;
    // A loop over a row of known length uses all of it.
    if (const auto* row = dyn_cast<SCEVAddRecExpr>(start);
        row != nullptr && access.site.walk == Walk::irregular) {
      const std::int64_t stride = stride_in(row, *row->getLoop(), evolution).value_or(0);
      const std::int64_t count = evolution.getSmallConstantTripCount(row->getLoop());
      if (stride > 0 && count > 0) start = row->getStart(), length += stride * (count - 1);
    }
    std::int64_t offset = 0;
    auto element = find_if(elements, [&](const Element& any) {
      const auto* distance = dyn_cast<SCEVConstant>(evolution.getMinusSCEV(start, any.start));
      if (distance == nullptr || distance->getAPInt().abs().uge(kLongestLine)) return false;
      return offset = distance->getAPInt().getSExtValue(), true;
    });
    if (element == elements.end()) element = elements.insert(element, {start});
    element->first = std::min(element->first, offset);
    element->end = std::max(element->end, offset + length);
    element->accesses.push_back(&access);
  }
  return elements;
}

/// Whether a line of that length would serve the element better than its pages.
bool suits_lines(const Element& element, const Analyses& analyses) {
  const Access& first = *element.accesses.front();
  if (first.site.walk == Walk::irregular) return element.span() <= kLongestLine;
  SmallSet<std::int64_t, 8> lines;
  const SCEV* address = analyses.evolution.getSCEV(first.pointer());
  for (const Access* access : element.accesses) {
    const auto* distance = dyn_cast<SCEVConstant>(
        analyses.evolution.getMinusSCEV(analyses.evolution.getSCEV(access->pointer()), address));
    const std::int64_t offset = distance != nullptr ? distance->getAPInt().getSExtValue() : 0;
    lines.insert((offset - element.first) / static_cast<std::int64_t>(kShortestLine.count));
  }
  const Loop& loop = *analyses.loops.getLoopFor(first.instruction->getParent());
  const std::uint64_t stride = std::abs(stride_in(address, loop, analyses.evolution).value_or(0));
  return lines.size() * kShortestLine.count * 2 <= stride;
}

void choose_lines(Nest& nest, const Analyses& analyses) {
  std::uint64_t line = kLongestLine;
  for (const Element& element : elements_of(nest, analyses.evolution)) {
    if (!suits_lines(element, analyses)) {
      for (Access* access : element.accesses) access->site.walk = Walk::scan;
      continue;
    }
    ++nest.lines_alive;
    // Only the lines with its fields are fetched, so those must be short if they lie far apart.
    std::uint64_t used = 0;
    for (const Access* access : element.accesses) used += access->site.size;
    const bool is_row = any_of(element.accesses, [&](const Access* any) {
      return any->site.walk == Walk::irregular &&
             isa<SCEVAddRecExpr>(analyses.evolution.getSCEV(any->pointer()));
    });
    line = std::min(line, std::bit_ceil(is_row ? element.span() : std::min(used, element.span())));
  }
  nest.note.line = static_cast<std::uint32_t>(std::max(line, kShortestLine.count));
  // As many again, for those of the next strip.
  nest.note.ways =
      std::clamp(std::bit_ceil(2 * nest.lines_alive), shim::LineSets::kUsualWays, kMostWays);
}

std::string describe_barrier(const Instruction& barrier) {
  if (barrier.isVolatile()) return "has a volatile access";
  if (barrier.isAtomic()) return "has an atomic access or a fence";
  if (isa<MemIntrinsic>(barrier)) return "copies or fills a long or varying range";
  return isa<CallBase>(barrier) ? "makes a call" : "has an access that cannot be redirected";
}

bool can_copy(const Instruction& instruction) {
  if (isa<AllocaInst, IndirectBrInst, CallBrInst>(instruction) ||
      instruction.getType()->isTokenTy())
    return false;
  if (instruction.isEHPad()) return isa<LandingPadInst>(instruction);
  const auto* call = dyn_cast<CallBase>(&instruction);
  return call == nullptr || !(call->cannotDuplicate() || call->isInlineAsm());
}

/// Fills in the nest. Returns why it cannot go by lines, or nothing.
std::string examine(Nest& nest, Allowance& allowance, const Analyses& analyses) {
  Loop& root = *nest.root;
  const auto loops = root.getLoopsInPreorder();
  if (any_of(loops, [&](const Loop* any) {
        return any->getLoopDepth() >= root.getLoopDepth() + kDeepest;
      }))
    return "its loops are nested over 3 deep";
  unsigned size = 0;
  for (const BasicBlock* block : root.blocks()) size += block->sizeWithoutDebug();
  if (size > kMostInstructions) return "it is too long";
  if (!all_of(loops, std::mem_fn(&Loop::isLoopSimplifyForm))) return "it has a computed goto";
  // Such a cycle has no header at which the scout could count.
  LoopBlocksRPO order(&root);
  order.perform(&analyses.loops);
  if (containsIrreducibleCFG<const BasicBlock*>(order, analyses.loops))
    return "it has a goto into a loop";
  for (BasicBlock* block : root.blocks()) {
    for (Instruction& instruction : *block) {
      if (!can_copy(instruction)) return "it has assembly, a computed goto or a stack allocation";
      append_range(nest.accesses, accesses_of(instruction));
      if (is_barrier(instruction, analyses.library)) nest.barriers.push_back(&instruction);
    }
  }
  if (nest.accesses.size() > loops::kMostSites) return "it has over 64 loads and stores";
  for (Access& access : nest.accesses) classify(access, root, analyses);
  if (none_of(nest.accesses, is_scattered)) {
    const auto is_special = [](const Instruction* any) {
      return any->isAtomic() || any->isVolatile();
    };
    return any_of(nest.barriers, is_special) ? "atomic and volatile accesses go by page, and no "
                                               "other is indirect or widely strided"
                                             : "no access is indirect or widely strided";
  }
  const auto is_dense = [&](const Loop* inner) {
    return none_of(nest.accesses, [&](const Access& any) {
      return is_scattered(any) && inner->contains(any.instruction);
    });
  };
  for (const Instruction* barrier : nest.barriers) {
    const Loop* inner = analyses.loops.getLoopFor(barrier->getParent());
    const Loop& busy = is_dense(inner) ? root : *inner;
    if (analyses.dominators.dominates(barrier->getParent(), busy.getLoopLatch()))
      return "each iteration " + describe_barrier(*barrier);
  }
  choose_lines(nest, analyses);
  if (nest.lines_alive == 0) return "it uses much of each page";
  if (none_of(nest.accesses,
              [](const Access& any) { return is_scattered(any) && !any.is_chained; }))
    return "each address comes from the one before";
  if (!can_fix_rounding(root, nest.accesses, analyses.loops))
    return "fast math could round differently by lines";
  const unsigned most = analyses.evolution.getSmallConstantMaxTripCount(&root);
  if (most != 0 && most < kFewestIterations) return "it has too few iterations";

  const auto follows_root = [&](const Access& any) {
    return (is_scattered(any) &&
            analyses.loops.getLoopFor(any.instruction->getParent()) == &root) ||
           stride_in(analyses.evolution.getSCEV(any.pointer()), root, analyses.evolution);
  };
  if (any_of(root.getSubLoops(), is_dense) && none_of(nest.accesses, follows_root))
    return "it only repeats the loops inside";
  if (size > allowance.for_one) return "it is too long to take without a profile";
  if (size > allowance.for_all) return "its file has too many such loops to take without a profile";
  allowance.for_all -= size;
  return {};
}

std::string count_of(std::size_t count, const char* one, const char* many) {
  return std::to_string(count) + " " + (count == 1 ? one : many);
}

}  // namespace

Allowance::Allowance(const Module& module, bool is_profiled)
    : for_one(is_profiled ? kMostInstructions : kMostInstructions / 3),
      for_all(is_profiled ? UINT_MAX
                          : std::max(module.getInstructionCount() / 25, 4 * kMostInstructions)) {}

std::vector<Nest> choose_nests(Allowance& allowance, const Analyses& analyses) {
  std::vector<Nest> nests;
  for (SmallVector<Loop*> pending(analyses.loops.begin(), analyses.loops.end());
       !pending.empty();) {
    Nest nest{pending.pop_back_val()};
    if (const std::string reason = examine(nest, allowance, analyses); !reason.empty()) {
      report_left(*nest.root, reason, analyses.remarks);
      append_range(pending, reverse(nest.root->getSubLoops()));
    } else {
      nests.push_back(std::move(nest));
    }
  }
  return nests;
}

bool has_scattered_access(const Loop& loop, const Analyses& analyses) {
  for (BasicBlock* block : loop.blocks()) {
    for (Instruction& instruction : *block) {
      for (Access& access : accesses_of(instruction)) {
        classify(access, loop, analyses);
        if (is_scattered(access)) return true;
      }
    }
  }
  return false;
}

void report_left(const Loop& loop, const Twine& reason, OptimizationRemarkEmitter& remarks) {
  remarks.emit([&] {
    return OptimizationRemarkMissed(kPassName, "Left", loop.getStartLoc(), loop.getHeader())
           << ("left to paging: " + reason).str();
  });
}

void report_done(const Loop& loop, const Twine& what, OptimizationRemarkEmitter& remarks) {
  remarks.emit([&] {
    return OptimizationRemark(kPassName, "Done", loop.getStartLoc(), loop.getHeader())
           << what.str();
  });
}

void report(const Nest& nest, const Analyses& analyses) {
  const auto count = [&](auto is_such) {
    return count_if(nest.accesses, [&](const Access& any) { return is_such(any.site); });
  };
  std::string what = "batched by lines of " + std::to_string(nest.note.line) + " bytes, in " +
                     std::to_string(nest.note.ways) + " ways";
  const auto add = [&](std::size_t number, const char* one, const char* many) {
    if (number > 0) what += "; " + count_of(number, one, many);
  };
  using loops::Site;
  add(count([](Site any) { return any.walk >= Walk::strided && !any.is_store; }),
      "load is prefetched", "loads are prefetched");
  add(count([](Site any) { return any.walk >= Walk::strided && any.is_store; }),
      "store sends only its bytes", "stores send only their bytes");
  add(count([](Site any) { return any.walk == Walk::strided; }), "stride's lines go first",
      "strides' lines go first");
  add(count([](Site any) { return any.walk == Walk::scan; }), "access goes by long lines",
      "accesses go by long lines");
  add(nest.barriers.size(), "call or atomic access ends a batch",
      "calls or atomic accesses end a batch");
  report_done(*nest.root, what, analyses.remarks);
  const auto all = nest.root->getLoopsInPreorder();
  for (const Loop* inner : drop_begin(all)) {
    report_done(*inner, "batched with the loop around it", analyses.remarks);
  }
}

}  // namespace far::compiler
