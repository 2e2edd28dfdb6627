#include "preload/loops/payoff.h"

#include "preload/heap/chunk_map.h"
#include "preload/heap/profiling.h"
#include "preload/settings.h"

namespace far::shim::loops {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// In nanoseconds, roughly as over loopback. A page costs what it does with runahead or a
// prefetcher.
constexpr std::int64_t kPage = 8000;
constexpr std::int64_t kStridedPage = 2500;
constexpr std::int64_t kLineStaged = 40;
constexpr std::int64_t kLineMoved = 250;
constexpr std::int64_t kWait = 16000;
constexpr std::int64_t kSystemCall = 1500;
constexpr std::int64_t kEntry = 60;
constexpr std::int64_t kCall = 5;
constexpr std::int64_t kTick = 2;
/// A loop that rests stays native until it next starts, so it is given some time first.
constexpr std::int64_t kMostCredit = 2'000'000;
constexpr std::int64_t kMostDebtAtStart = 200'000;

constexpr std::uint64_t kShortestRest = 1024;
constexpr std::uint64_t kMostDoublings = 10;

}  // namespace

bool is_allowed() { return settings().loops != Settings::Loops::never && !profiling::is_on(); }

bool is_awake(const Loop& loop) { return chunk_map::departures().count > loop.wake.load(kRelaxed); }

void judge_at_start(Loop& loop) {
  if (loop.credit.load(kRelaxed) < -kMostDebtAtStart) rest(loop);
}

// Threads may lose each other's updates, which only delays a verdict.
void judge(Loop& loop, const Tally& tally) {
  if (settings().loops == Settings::Loops::always) return;
  const auto gain = static_cast<std::int64_t>(tally.pages_spared * kPage +
                                              tally.strided_pages_spared * kStridedPage);
  const auto cost =
      static_cast<std::int64_t>(tally.lines_staged * kLineStaged + tally.lines_moved * kLineMoved +
                                tally.waits * kWait + tally.system_calls * kSystemCall +
                                tally.entries * kEntry + tally.calls * kCall + tally.ticks * kTick);
  const std::int64_t credit = loop.credit.load(kRelaxed) + gain - cost;
  if (credit < -kMostCredit) return rest(loop);
  if (credit >= kMostCredit) loop.rests.store(0, kRelaxed);
  loop.credit.store(std::min(credit, kMostCredit), kRelaxed);
}

void rest(Loop& loop) {
  const std::uint64_t rests = loop.rests.load(kRelaxed);
  loop.wake.store(chunk_map::departures().count + (kShortestRest << rests), kRelaxed);
  loop.rests.store(std::min(rests + 1, kMostDoublings), kRelaxed);
  loop.credit.store(0, kRelaxed);
}

}  // namespace far::shim::loops
