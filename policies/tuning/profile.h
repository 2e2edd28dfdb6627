#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "policies/tuning/footprint.h"

/// What one run of a program showed. Sizes that are doubles are in pages, and times in seconds.
namespace far::tuning {

/// Lines of 4 KiB, 8 KiB and so on to 2 MiB.
inline constexpr std::size_t kLineSizes = 10;
using PerLineSize = std::array<double, kLineSizes>;

constexpr double amount(Pages pages) { return static_cast<double>(pages.count); }
constexpr Pages whole(double pages) { return Pages{static_cast<std::uint64_t>(pages)}; }
std::string format_pages(double pages);

/// What the link to the nodes costs, as a program feels it.
struct LinkCosts {
  PerLineSize miss{};

  /// For each page that travels in whole chunks.
  double bulk() const { return miss.back() / amount(kChunkPages); }
  /// For each page of a scan through a section of `room`, which bounds the scan's transfers.
  double streamed(double room) const;
};

struct Call {
  std::string module;
  std::uint64_t offset = 0;
  /// Empty where the module has no symbol for it.
  std::string function;

  std::string label() const;
};

/// Code that missed: one function or, where it has no symbol, one instruction.
struct Function {
  /// Its first instruction to miss. Code that is in no module has only a label, as its function.
  Call place;
  /// The pages that it missed.
  double misses = 0;
  /// Of those of all code.
  double share = 0;
  /// As the linker knows it. Overloads and a template's instances are one function with several.
  std::vector<std::string> symbols;
};

inline constexpr std::size_t kMostFunctions = 100;
inline constexpr std::size_t kMostSymbols = 32;

enum class Pattern : std::uint8_t { sequential, strided, uniform, skewed };

std::string_view name_of(Pattern pattern);

/// What far_gather and far_scatter made of an object's fetches.
struct RowUse {
  /// The median, among the rows that missed.
  Bytes size;
  /// The share of a page that rows used while it was local, where it was fetched for one.
  double of_page = 0;
  /// The share of the object's fetched pages that were fetched for a row.
  double of_fetches = 0;
};

/// All that is allocated from one calling context, or by far_alloc() in one section.
struct Object {
  /// Zero for the rest of the heap.
  std::uint64_t context = 0;
  /// Nearest first.
  std::vector<Call> calls;
  /// For a rule: far below nearly all of its blocks, so that a smaller input matches too.
  Bytes min_size;
  /// How many allocations of the whole program are as large.
  double rival_allocations = 0;

  /// The most pages that held data at once.
  double size = 0;
  double born = 0;
  double died = 0;
  double misses = 0;
  double stall = 0;
  /// The share of its evicted pages that had changed.
  double written = 0;
  /// In pages, where most of its fetches follow one; else zero.
  std::int64_t stride = 0;
  /// How many fetches it would have taken with each size of line.
  PerLineSize lines{};
  std::optional<RowUse> rows;
  /// The name that the program gave to far_section(), for memory from far_alloc(). No rule can
  /// match that, and `context` only tells it from others.
  std::string section;

  bool has_context() const { return context != 0 && section.empty(); }
  /// The line under a page that would suit it, or zero.
  Bytes short_line() const;
  /// The nearest `count` calls that are not the C++ library's.
  std::vector<Call> own_calls(std::size_t count) const;
  std::string label() const;
};

/// What became of one live object during one stretch.
struct Use {
  std::size_t object = 0;
  double size = 0;
  bool active = false;
  /// The stretch began as the object mapped, or unmapped, memory.
  bool allocated = false;
  bool freed = false;
  /// Pages that were touched for the first time.
  double fresh = 0;
  /// The share of its fetched pages that a prefetcher brought.
  double prefetched = 0;
  FootprintCurve footprint;
};

/// A part of the run in which the same objects are in use.
struct Stretch {
  double start = 0;
  double end = 0;
  std::vector<Use> uses;
};

struct Profile {
  std::vector<std::string> command;
  Pages budget;
  double seconds = 0;
  LinkCosts link;
  /// Those that stalled the program longest come first.
  std::vector<Object> objects;
  std::vector<Stretch> stretches;
  /// Those that missed most come first. Empty where fard could not read threads' registers.
  std::vector<Function> functions;

  /// Predicted for the whole run, were the object alone in `room`.
  double misses(std::size_t object, double room) const;
  /// The same, as a share of its misses in no room at all.
  double miss_ratio(std::size_t object, double room) const;
  Pattern pattern(std::size_t object) const;
};

}  // namespace far::tuning
