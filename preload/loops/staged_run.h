#pragma once

#include "preload/loops/held_signals.h"
#include "preload/loops/scouting.h"

namespace far::shim::loops {

/// One thread's way through a compiled loop: it sends each access to the stage or to memory. It has
/// a use only between enter() and leave(), but remembers its last loop. Zeros are a new one.
class StagedRun : public Run {
 public:
  void enter(Loop& loop, rows::LineLink link, HeldSignals signals, bool is_start);
  /// Returns what has to be released.
  HeldSignals leave();
  std::int64_t plan(std::uint64_t header);
  std::uint64_t access(std::size_t index, std::uint64_t address);
  const std::byte* look(std::size_t index, std::uint64_t address) {
    return scouting_.look(index, address);
  }

 private:
  using Buffer = std::array<std::byte, far::loops::kLongestAccess>;

  /// For an access that lies in one line.
  std::uint64_t locate(std::size_t index, std::uint64_t address, std::size_t size);
  Stage::Line* stage_on_demand(std::size_t index, std::uint64_t line);
  std::uint64_t access_lines(std::size_t index, std::uint64_t address);
  void finish_store();
  void open_window(std::size_t index, std::uint64_t first, std::uint64_t size, std::uint64_t shift);
  void close_windows();

  Loop* loop_;
  HeldSignals signals_;
  std::int64_t strip_;
  /// Since the loop started.
  std::int64_t ticks_planned_;
  /// In this strip.
  std::size_t most_staged_;
  /// A store that spans lines goes to `stored_`, and on from there at the next call.
  struct {
    std::uint64_t address;
    std::size_t index;
    bool is_due;
  } store_;
  std::array<Trail, kMostSites> trails_;
  alignas(far::loops::kLongestAccess) Buffer loaded_;
  Buffer stored_;
  Stage stage_;
  Scouting scouting_;
};

}  // namespace far::shim::loops
