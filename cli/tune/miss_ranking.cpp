#include "cli/tune/miss_ranking.h"

#include <algorithm>

namespace far::cli {
namespace {

/// A library may be unloaded, and another take its place.
constexpr std::int64_t kCodeLastsNanoseconds = 250'000'000;

}  // namespace

// Any event will do, so that the code is known even if the process ends just after its misses.
MissRanking::Process& MissRanking::follow(const shim::TraceEvent& event) {
  Process& process = processes_[event.process];
  const bool is_new = event.evictor_thread != 0 && event.evictor_thread != process.evictor_thread;
  if (!is_new && event.nanoseconds < process.read_at + kCodeLastsNanoseconds) return process;
  if (is_new) {
    // Ids are reused. A child that had no evictor keeps its parent's code until it shows its own.
    if (process.evictor_thread != 0) process = {};
    process.evictor_thread = event.evictor_thread;
  }
  process.read_at = event.nanoseconds;
  process.known.clear();
  read_code(process);
  return process;
}

void MissRanking::read_code(Process& process) const {
  const std::string maps = process.evictor_thread == 0 ? "" : read_maps_(process.evictor_thread);
  if (!maps.empty()) process.code = std::make_shared<CodeMap>(maps);
}

tuning::Function* MissRanking::function_of(const tuning::Function& found) {
  const tuning::Call& call = found.place;
  tuning::Function& function =
      functions_.try_emplace({call.module, call.label()}, tuning::Function{call}).first->second;
  for (const std::string& symbol : found.symbols) {
    if (function.symbols.size() < tuning::kMostSymbols &&
        std::ranges::find(function.symbols, symbol) == function.symbols.end()) {
      function.symbols.push_back(symbol);
    }
  }
  return &function;
}

tuning::Function* MissRanking::function_at(Process& process, std::uint64_t address) {
  if (!process.code->find(address)) read_code(process);
  const std::optional<CodePlace> place = process.code->find(address);
  if (!place) return function_of({.place = {.function = "unknown code"}});
  tuning::Function*& function = places_[*place];
  if (function == nullptr) function = function_of(place->describe());
  return function;
}

void MissRanking::add(const shim::TraceEvent& event) {
  Process& process = follow(event);
  if (event.kind == shim::TraceEvent::Kind::forked) {
    processes_[static_cast<std::uint32_t>(event.value)] = {.code = process.code};
  } else if (event.kind == shim::TraceEvent::Kind::missed_at) {
    tuning::Function*& function = process.known[event.value];
    if (function == nullptr) function = function_at(process, event.value);
    ++function->misses;
  }
}

std::vector<tuning::Function> MissRanking::functions() const {
  std::vector<tuning::Function> ranked;
  double total = 0;
  for (const auto& [name, function] : functions_) total += ranked.emplace_back(function).misses;
  std::ranges::stable_sort(ranked, std::greater{}, &tuning::Function::misses);
  ranked.resize(std::min(ranked.size(), tuning::kMostFunctions));
  for (tuning::Function& function : ranked) function.share = function.misses / total;
  return ranked;
}

}  // namespace far::cli
