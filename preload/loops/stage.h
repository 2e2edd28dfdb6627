#pragma once

#include <optional>

#include "preload/loops/line_table.h"
#include "preload/loops/payoff.h"
#include "preload/rows/line_link.h"

namespace far::shim::loops {

/// The lines that one thread's loop uses in place of their memory. It is open only while the thread
/// synchronises with no other, so nobody may change the bytes that it reads, or read those that it
/// writes. Other bytes of a line may be anyone's, and are never written back. Zeros are a closed
/// one.
class Stage {
 public:
  using Line = LineTable::Line;

  void open(rows::LineLink link);
  /// Writes back what has changed, and forgets every line.
  void close();

  std::size_t size() const { return table_.size(); }
  Line* find(std::uint64_t line) { return table_.find(line); }
  std::byte* bytes_of(const Line& line) { return table_.bytes_of(line); }
  bool has_lines_of_page(std::uint64_t address) const { return table_.has_lines_of_page(address); }
  bool is_away(std::uint64_t address) const {
    return rows::LineLink::is_away(link_->section_of(address));
  }

  /// For a line that is away and not here. Null if it has to go by page. It fetches nothing.
  Line* add(std::uint64_t line, bool is_strided);
  /// Fetches those that were added since the last call. Some may stay unknown. It never faults.
  void fetch_new();
  /// Starts to bring lines into the process's cache.
  void prefetch(std::span<const void* const> lines);
  /// Makes all of its bytes known, if need be by a plain load.
  void complete(Line& line);

  Tally tally;

 private:
  void fetch(std::span<Line> lines);
  void write_back();

  std::optional<rows::LineLink> link_;
  /// libc changes it behind the stage's back.
  std::uint64_t line_of_errno_;
  std::size_t fetched_;
  LineTable table_;
};

}  // namespace far::shim::loops
