#pragma once

#include "preload/loops/stage.h"
#include "preload/loops/trail.h"

namespace far::shim::loops {

using far::loops::kMostSites;
using far::loops::Run;
using far::loops::Site;

/// Runs a loop's scout, stages the lines that it names for this strip, and prefetches those of the
/// next. The scout may go where the program never would, so it reads only copies, which the kernel
/// or fard makes. A mistake here costs time, and never a byte. Zeros are a new one.
class Scouting {
 public:
  /// For another loop.
  void reset(std::size_t sites);
  /// The stage must be empty. Returns the ticks of `strip` whose lines it had room for.
  std::int64_t plan(const Loop& loop, Run& run, std::uint64_t header, std::int64_t strip,
                    Stage& stage);
  const std::byte* look(std::size_t index, std::uint64_t address);

 private:
  /// Where a site last looked. `bytes` is null if its value is unknown, or not wanted.
  struct View {
    std::uint64_t first;
    std::uint64_t size;
    const std::byte* bytes;
  };

  void run_pass(std::uint64_t header);
  const std::byte* look_at_scan(std::size_t index);
  const std::byte* look_at_line(const Site& site, std::uint64_t line);
  /// For a line of this strip that is new.
  void want(const Site& site, std::uint64_t line, bool is_away);
  void copy_local_lines();

  const Loop* loop_;
  Run* run_;
  Stage* stage_;
  std::int64_t strip_;
  /// The scout is in the next strip when it has fewer ticks left than this.
  std::int64_t ticks_of_next_strip_;
  unsigned plans_;
  int useful_passes_;
  bool may_pass_again_;
  /// Lines whose values this pass has lacked, and the next will have.
  std::size_t lacked_;
  std::size_t copied_;
  std::size_t next_count_;
  struct {
    std::uint64_t line;
    const std::byte* bytes;
    bool is_followed;
  } last_;
  std::array<View, kMostSites> views_;
  std::array<Trail, kMostSites> trails_;
  std::array<const void*, LineTable::kCapacity / 2> next_lines_;
  /// Of those that are not away, and whose values it needs.
  LineTable local_lines_;
  std::array<std::array<std::byte, kPageSize>, kMostSites> scanned_pages_;
};

}  // namespace far::shim::loops
