#pragma once

#include <cstdint>
#include <initializer_list>

#include "tests/programs/compat/calls.h"

/// Fills memory, makes it leave, and checks it.
namespace far::compat {

struct Paging {
  /// The job's local budget. Zero means that there is no shim, which turns the proofs off.
  std::size_t budget = 0;
  /// Whether push_out() returns with fetches and evictions under way, or with the pages at rest.
  bool in_transit = false;
};
inline Paging paging;

/// Several times the usual budget, so that a check of the budget can fail.
inline constexpr std::size_t kLarge = 32 * kMiB;

/// The caller's place. Debian 12's clang, and so clang-tidy, has no std::source_location.
struct Where {
  static Where current(const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  unsigned line;
};

/// Bytes that depend on the seed and on their place, so that a misplaced or stale page shows.
struct Pattern {
  std::uint64_t seed = 0;
  std::size_t offset = 0;

  /// What the same fill put `bytes` further on.
  Pattern from(std::size_t bytes) const { return {seed, offset + bytes}; }
};
inline constexpr Pattern kZeros{0};
inline constexpr Pattern kFirst{1};
inline constexpr Pattern kSecond{2};
inline constexpr Pattern kThird{3};

void fill(Memory memory, Pattern pattern);
bool holds(Memory memory, Pattern pattern);
void check(Memory memory, Pattern pattern, Where where = Where::current());

/// Touches the ballast, twice the budget of other far memory, once.
void press();
/// Touches ballast until mincore says that none of `memory` is local, and fails if that never
/// happens.
void evict(Memory memory, Where where = Where::current());
/// Evicts, and then sets the pages moving again if `paging.in_transit`.
void push_out(Memory memory, Where where = Where::current());
/// A new region that holds `pattern` and has been pushed out.
Memory remote_region(std::size_t size, Pattern pattern, Where where = Where::current());
/// Writes `pattern`, pushes it out and reads it back, to show that `memory` is still far memory.
void check_still_pages(Memory memory, Pattern pattern, Where where = Where::current());

/// Checks that this process and `others` together use no more than the budget, by the kernel's
/// count.
void check_budget(std::initializer_list<pid_t> others = {}, Where where = Where::current());

}  // namespace far::compat
