#pragma once

#include <array>
#include <cstdint>

#include "tests/programs/compat/calls.h"

namespace far::torture {

using compat::Calls;
using compat::kMiB;
using compat::kPage;
using compat::Memory;

/// The model keeps one stamp for each cell, and the cell's bytes follow from it. Zero means zeros.
using Stamp = std::uint32_t;
inline constexpr std::size_t kCell = 256;
inline constexpr std::size_t kLargestArea = 8 * kMiB;

/// Bytes of an area. It starts on a cell, and ends on one or at the area's end.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
};

/// What the kernel was told about one page.
struct PageState {
  bool read_only : 1 = false;
  bool inaccessible : 1 = false;
  bool locked : 1 = false;
  bool wiped_on_fork : 1 = false;
  bool hidden_from_fork : 1 = false;
  /// Given to MADV_FREE and not written since: it holds its old bytes or zeros.
  bool freed : 1 = false;
  /// A new kernel mapping may start here, and mremap takes only one at a time.
  bool seam : 1 = false;
};

/// A region or a malloc block, with the model of what it must hold. One thread owns each.
class Area {
 public:
  enum class Kind { region, block };

  Kind kind() const { return kind_; }
  Memory memory() const { return memory_; }
  Memory memory(Range range) const { return memory_.subspan(range.begin, range.size()); }
  Range all() const { return {0, memory_.size()}; }
  std::span<PageState> pages(Range range);

  /// Starts again with `memory`, which must be all zeros or be written next.
  void adopt(Kind kind, Memory memory);
  /// Follows a move or a resize. Added bytes are zeros, in the state of the last page.
  void move_to(Memory memory);
  /// Forgets everything outside `range`.
  void narrow_to(Range range);
  void note_zeros(Range range);
  void note_copy(Range source, std::size_t target);
  void note_seams(Range range);
  /// Whether the model says that the page at `offset` starts with anything but zeros.
  bool has_data_at(std::size_t offset) const { return stamps_[offset / kCell] != 0; }

  /// Stamps the cells of `range` with `next` and its successors.
  void write(Range range, Stamp& next);
  /// Compares every byte, and ends the test with a report if one differs.
  void check(Range range) const;
  /// As write(), in the model alone.
  void stamp(Range range, Stamp& next);
  /// Gives, or checks a copy of, the bytes from any offset.
  void predict(std::size_t offset, Memory bytes) const;
  void check_copy(std::size_t offset, Memory bytes) const;

  /// Adds an operation to those that a report shows.
  void record(const char* operation, const char* how, Range range);
  void print_history() const;

 private:
  struct Event {
    const char* operation = nullptr;
    const char* how = nullptr;
    const void* address = nullptr;
    std::size_t size = 0;
    pid_t process = 0;
  };

  [[noreturn]] void report_mismatch(std::size_t offset, const std::byte* seen) const;

  Kind kind_ = Kind::region;
  Memory memory_;
  std::array<Stamp, kLargestArea / kCell> stamps_{};
  std::array<PageState, kLargestArea / kPage> pages_{};
  std::array<Event, 32> history_{};
  std::size_t events_ = 0;
};

/// For reports.
inline std::uint64_t run_seed = 0;

}  // namespace far::torture
