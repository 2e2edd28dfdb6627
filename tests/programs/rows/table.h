// What the cases of rows share.

#pragma once

#include <random>
#include <vector>

#include "tests/programs/hints/support.h"

namespace far::compat::rows {

inline constexpr const char* kGroup = "rows";
/// That of the section "default", unless a test says otherwise.
inline constexpr std::size_t kLine = 256;

using Offsets = std::vector<std::size_t>;

/// The shim never sees a raw mmap, so this is no far memory.
Memory map_local(std::size_t size);
Memory allocate_in(const char* section, std::size_t size);
std::vector<void*> addresses_in(Memory memory, const Offsets& offsets);
/// `count` multiples of `step`.
Offsets every(std::size_t step, std::size_t count);
/// Returns once all of `memory` has left and is served by short lines. It reads each page's end.
void send_away(Memory memory);
/// Gathers a line at each offset, and compares it with `pattern`.
void gather_pattern(Memory memory, const Offsets& offsets, Pattern pattern);

/// Some memory, and a local model of what it must hold.
class Table {
 public:
  /// Fills `its_memory`, and leaves it local.
  explicit Table(Memory its_memory, Pattern pattern = kFirst);
  static Table away(std::size_t size = kSize, Pattern pattern = kFirst);

  Offsets any_rows(std::size_t count, std::size_t size);
  /// Compares what it gets.
  void gather(const Offsets& rows, std::size_t size, Where where = Where::current()) const;
  /// Writes new random bytes.
  void scatter(const Offsets& rows, std::size_t size);
  /// Compares everything by plain loads.
  void load(Where where = Where::current()) const;

  /// The same, and they prove that short lines did it: by the kernel's account, no page came in.
  void gather_by_lines(const Offsets& rows, std::size_t size, Where where = Where::current()) const;
  void scatter_by_lines(const Offsets& rows, std::size_t size, Where where = Where::current());
  /// Leaves scatters in the log, and both changed and unchanged lines in the cache.
  Offsets use_by_lines(Where where = Where::current());
  /// Waits for the survey that follows a fork, a remap or a restart. Each try costs a page.
  void await_lines(Where where = Where::current()) const;

  Memory memory;
  Memory model;
  std::mt19937_64 random;
};

}  // namespace far::compat::rows
