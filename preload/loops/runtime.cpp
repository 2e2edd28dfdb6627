// What compiled loops call. A run is claimed only while its thread calls nothing else, so an
// exception, a longjmp or the thread's end leaves nothing behind.

#include <sys/mman.h>

#include "preload/heap/chunk_map.h"
#include "preload/hints.h"
#include "preload/loops/staged_run.h"
#include "preload/protections.h"

namespace far::shim::loops {
namespace {

/// How much of a scan is fetched before the prefetcher has seen it.
constexpr std::uint64_t kStartOfScan = kChunkSize;

/// After these, it looks whether the loop has woken.
constexpr std::int64_t kTicksOfPlainRun = 16384;

struct alignas(64) Place {
  std::atomic<bool> is_taken;
  StagedRun* run;
};

/// Threads beyond these run their native loops.
constinit std::array<Place, 256> places{};
constinit thread_local std::size_t last_place __attribute__((tls_model("initial-exec"))) = 0;
/// For every thread that gets no other. It is never awake, and leaves each access as it is.
constinit Run plain_run{};

struct PlacedRun : StagedRun {
  Place* place;
};

PlacedRun* staged(Run* run) { return run == &plain_run ? nullptr : static_cast<PlacedRun*>(run); }

PlacedRun* claim() {
  for (std::size_t step = 0; step < places.size(); ++step) {
    const std::size_t index = (last_place + step) % places.size();
    Place& place = places[index];
    if (place.is_taken.exchange(true, std::memory_order_acquire)) continue;
    if (place.run == nullptr)
      place.run = reinterpret_cast<PlacedRun*>(kernel::map_local(sizeof(PlacedRun)));
    if (place.run == nullptr) {
      place.is_taken = false;
      break;
    }
    last_place = index;
    staged(place.run)->place = &place;
    return staged(place.run);
  }
  return nullptr;
}

Run* enter_at(Loop* loop, bool is_start) {
  if (is_start) judge_at_start(*loop);
  if (!is_awake(*loop)) return &plain_run;
  const kernel::ErrnoGuard keep_errno;
  HeldSignals signals{};
  signals.hold();
  const std::optional<rows::LineLink> link = is_allowed() ? rows::LineLink::open() : std::nullopt;
  if (PlacedRun* run = link ? claim() : nullptr) {
    run->enter(*loop, *link, signals, is_start);
    return run;
  }
  signals.release();
  rest(*loop);
  return &plain_run;
}

Run* enter(Loop* loop) { return enter_at(loop, false); }

void leave(Run* given) {
  PlacedRun* run = staged(given);
  if (run == nullptr) return;
  const HeldSignals signals = run->leave();
  run->place->is_taken.store(false, std::memory_order_release);
  signals.release();
}

Run* turn(Loop* loop, Run* run) {
  leave(run);
  return enter_at(loop, run == nullptr);
}

std::int64_t plan(Run* run, std::uint64_t header) {
  return staged(run) != nullptr ? staged(run)->plan(header) : kTicksOfPlainRun;
}

std::uint64_t access(Run* run, std::uint64_t site, std::uint64_t address) {
  return staged(run) != nullptr ? staged(run)->access(site, address) : address;
}

const void* look(Run* run, std::uint64_t site, std::uint64_t address) {
  return staged(run)->look(site, address);
}

void overwrite(std::uint64_t address, std::uint64_t size) {
  const PageRange inside{PageNumber::containing(address + kPageSize - 1),
                         PageNumber::containing(address + size)};
  // The handler of a write to a protected page may want what that held.
  if (!is_allowed() || address + size < address || protections::may_lack(inside, PROT_WRITE))
    return;
  hints::post(Hint::Kind::discard, inside);
}

void scan(std::uint64_t address, std::uint64_t size) {
  if (!is_allowed()) return;
  hints::post(Hint::Kind::fetch, kernel::pages_touched(reinterpret_cast<const void*>(address),
                                                       std::min(size, kStartOfScan)));
}

}  // namespace

FAR_EXPORT constinit const far::loops::Runtime far_loops_1{
    chunk_map::departures_address(), enter, leave, turn, plan, access, look, overwrite, scan};

}  // namespace far::shim::loops
