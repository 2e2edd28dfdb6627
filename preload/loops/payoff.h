#pragma once

#include "proto/compiled_loops.h"

/// Judges by counts whether a loop gains from lines, and rests one that does not.
namespace far::shim::loops {

using far::loops::Loop;

/// What a run has done since it was last judged.
struct Tally {
  /// Away pages that had a line staged, and so did not come in, by an irregular or a strided site.
  std::uint64_t pages_spared;
  std::uint64_t strided_pages_spared;
  std::uint64_t lines_staged;
  /// To or from fard.
  std::uint64_t lines_moved;
  std::uint64_t waits;
  std::uint64_t system_calls;
  std::uint64_t entries;
  std::uint64_t calls;
  std::uint64_t ticks;
};

/// Not where FAR_LOOPS is off, nor under `far profile`, which must see each miss.
bool is_allowed();
bool is_awake(const Loop& loop);
void judge(Loop& loop, const Tally& tally);
/// It is stricter, since one that starts often can soon be tried again.
void judge_at_start(Loop& loop);
/// Leaves the loop native until more pages have left: each time, twice as many.
void rest(Loop& loop);

}  // namespace far::shim::loops
