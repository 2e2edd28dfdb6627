#include "client/pager/recall.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kChunksInStep = 16;
constexpr std::size_t kWishesAhead = 16;
constexpr Duration kPause = 50ms;
/// Pages that no node can give must not be asked for in a tight loop.
constexpr Duration kPauseWithoutProgress = 2s;

bool is_remote(const PageEntry& entry) { return entry.absent() && entry.slot != Slot::none; }

}  // namespace

bool is_home(const Process& process) {
  return process.sweep.found_nothing && process.remote == Pages{} &&
         (!process.evicts() || (process.victims.empty() && process.task.lines.empty()));
}

bool Recall::advance(Process& process) {
  if (!process.space || process.gone || process.is_behind()) return false;
  // A page that came during a core dump could miss the file, and lose its slot too.
  const shim::Channel* channel = process.channel();
  if (process.homing && channel != nullptr &&
      channel->crash.state != shim::CrashNote::State::fetch) {
    return false;
  }
  // An evictor that was stopped in a task holds up only the pages of that task.
  if (process.task_posted && !process.late_since) return false;
  if (!process.sweep.cursor && !begin_sweep(process)) return false;
  for (std::size_t step = 0; step < kChunksInStep; ++step) {
    if (process.wishes.size() >= kWishesAhead) return step > 0;
    const std::optional<PageNumber> first = process.pages.first_chunk_from(*process.sweep.cursor);
    if (!first || *first >= kUserSpace.end) {
      end_sweep(process);
      return false;
    }
    sweep_chunk(process, PageRange::of(*first, kChunkPages));
    process.sweep.cursor = *first + kChunkPages;
  }
  return true;
}

bool Recall::begin_sweep(Process& process) const {
  RecallSweep& sweep = process.sweep;
  if (sweep.found_nothing && process.remote == Pages{}) return false;
  if (context_.now < sweep.next || !process.wishes.empty()) return false;
  sweep = {.cursor = PageNumber{}, .remote_before = sweep.remote_before};
  return true;
}

void Recall::sweep_chunk(Process& process, PageRange chunk) {
  context_.release_slots(process, chunk, &PageEntry::local);
  for (const PageEntry& entry : process.pages.entries(chunk)) {
    process.sweep.met_slot = process.sweep.met_slot || entry.slot != Slot::none;
  }
  for (const Region& region : process.regions.within(chunk)) {
    for_each_run(region.range, process.pages.entries(region.range), is_remote, [&](PageRange run) {
      process.wishes.push_back({.range = run, .section = region.traits.section});
    });
  }
}

void Recall::end_sweep(Process& process) const {
  RecallSweep& sweep = process.sweep;
  const bool stalled = sweep.met_slot && sweep.remote_before == process.remote;
  sweep.remote_before = process.remote;
  sweep.cursor.reset();
  sweep.found_nothing = !sweep.met_slot;
  sweep.next = context_.now + (stalled ? kPauseWithoutProgress : kPause);
}

}  // namespace far
