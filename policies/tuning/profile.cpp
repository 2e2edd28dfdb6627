#include "policies/tuning/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/text.h"

namespace far::tuning {

std::string format_pages(double pages) { return format_size(to_bytes(whole(pages))); }

double LinkCosts::streamed(double room) const {
  double cheapest = miss.front();
  for (std::size_t line = 1; line < kLineSizes; ++line) {
    const double pages = std::exp2(static_cast<double>(line));
    if (pages * 16 <= room) cheapest = std::min(cheapest, miss[line] / pages);
  }
  return cheapest;
}

std::string Call::label() const {
  return function.empty() ? fmt::format("{}+{:#x}", module, offset) : function;
}

std::string_view name_of(Pattern pattern) {
  constexpr std::array<std::string_view, 4> kNames{"sequential", "strided", "uniform", "skewed"};
  return kNames.at(static_cast<std::size_t>(pattern));
}

std::vector<Call> Object::own_calls(std::size_t count) const {
  std::vector<Call> own;
  for (const Call& call : calls) {
    if (call.function.starts_with("std::") || call.function.starts_with("__gnu_cxx::")) continue;
    if (own.size() < count) own.push_back(call);
  }
  return own;
}

Bytes Object::short_line() const {
  // Fetches in order are prefetched, and plain loads would still go by pages.
  if (!rows || stride != 0 || rows->of_fetches < 0.5 || rows->of_page > 0.5) return {};
  const Bytes line = std::max(Bytes{std::bit_ceil(rows->size.count)}, kShortestLine);
  return line < Bytes{kPageSize} ? line : Bytes{};
}

std::string Object::label() const {
  if (!section.empty()) return fmt::format("far_alloc in \"{}\"", section);
  if (context == 0) return "the rest of the heap";
  std::string text;
  for (const Call& call : own_calls(2)) text += (text.empty() ? "" : " in ") + call.label();
  return text.empty() ? "unknown code" : text;
}

double Profile::misses(std::size_t object, double room) const {
  double total = 0;
  for (const Stretch& stretch : stretches) {
    for (const Use& use : stretch.uses) {
      if (use.object == object) total += use.footprint.misses(room, use.size);
    }
  }
  return total;
}

double Profile::miss_ratio(std::size_t object, double room) const {
  const double most = misses(object, 0);
  return most > 0 ? misses(object, room) / most : 0;
}

Pattern Profile::pattern(std::size_t object) const {
  const Object& facts = objects[object];
  if (facts.stride != 0)
    return std::abs(facts.stride) == 1 ? Pattern::sequential : Pattern::strided;
  // Uniform reads leave three quarters of their misses here.
  return miss_ratio(object, facts.size / 4) < 0.35 ? Pattern::skewed : Pattern::uniform;
}

}  // namespace far::tuning
