#include "policies/tuning/function_choice.h"

#include <algorithm>

namespace far::tuning {
namespace {

constexpr double kLargeShare = 0.05;

/// A profile need not list them, since in C the name is the symbol.
std::vector<std::string> symbols_of(const Function& function) {
  const Call& place = function.place;
  if (!function.symbols.empty() || place.module.empty() || place.function.empty()) {
    return function.symbols;
  }
  return {place.function};
}

}  // namespace

std::string_view why_no_choice(const Profile& profile) {
  if (profile.functions.empty()) {
    return "no miss was traced to a function; that takes perf events, which far doctor checks";
  }
  const auto is_nameless = [](const Function& function) { return symbols_of(function).empty(); };
  if (std::ranges::all_of(profile.functions, is_nameless)) {
    return "none of the code that missed has a symbol; profile a build that is not stripped";
  }
  return {};
}

std::set<std::string> chosen_symbols(const Profile& profile) {
  std::vector<Function> ranked = profile.functions;
  std::ranges::stable_sort(ranked, std::greater{}, &Function::misses);
  const std::size_t tenth = std::max<std::size_t>(ranked.size() / 10, 1);
  std::set<std::string> chosen;
  for (std::size_t rank = 0; rank < ranked.size(); ++rank) {
    if (rank >= tenth && ranked[rank].share < kLargeShare) continue;
    for (const std::string& symbol : symbols_of(ranked[rank])) {
      chosen.insert(symbol);
      // A part or copy, such as "scan.cold" or "scan.llvm.123", may be made after the plugin runs.
      chosen.insert(symbol.substr(0, symbol.find('.', 1)));
    }
  }
  return chosen;
}

}  // namespace far::tuning
