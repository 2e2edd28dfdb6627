// Hints at moments, and at limits, that the simulation seldom reaches.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using fuzz::space_of;
using testing::kHeap;
using Kind = shim::Hint::Kind;

constexpr std::uint64_t kMostRegions = 40;

Limits few_regions() {
  Limits limits;
  limits[Resource::connections] = 100;
  limits[Resource::regions] = kMostRegions;
  return limits;
}

struct Hinter {
  void poll(int rounds = 20) {
    for (; rounds > 0; --rounds) host.poll(*process);
  }

  void hint(Kind kind, PageRange range) {
    shim::HintRing& ring = process->channel()->hints;
    ring.fill(ring.reserve(1).value_or(0), {kind, range});
    poll();
  }

  PageRange start_evicting_a_page() {
    const PageRange page = PageRange::of(kHeap.first, Pages{1});
    space_of(*process).fault(page.first);
    poll();
    hint(Kind::evict, page);
    poll(100);
    REQUIRE(process->fence.has_task());
    return page;
  }

  testing::Host host{few_regions()};
  Process* process = &host.start(60001);
};

TEST_CASE("a hint or a phase fetches nothing until the last daemon's task is committed") {
  Hinter hinter;
  Process& process = *hinter.process;
  const PageRange page = hinter.start_evicting_a_page();
  space_of(process).finish_task(shim::Outcome::moved, 1);
  hinter.poll();
  const PageEntry& entry = *process.pages.find(page.first);
  const Slot stale = entry.slot;
  REQUIRE((entry.absent() && stale != Slot::none));

  // As a restart finds it: the page came back, was written to, and is in the evictor's hands.
  process.channel()->task.state = shim::Task::State::running;
  hinter.host.pager.resume(process,
                           std::make_unique<fuzz::ScriptedSpace>(std::move(space_of(process))));
  const SectionCounters& counters = process.job.sections.front().counters;
  if (const bool by_phase = GENERATE(false, true); by_phase) {
    WorkQueue::prefetch(process, page, 0);
    hinter.poll();
  } else {
    hinter.hint(Kind::fetch, page);
  }
  CHECK(counters.fetched == Pages{});

  space_of(process).finish_task(shim::Outcome::moved, 2);
  hinter.poll();
  CHECK(entry.slot != stale);
  CHECK(counters.fetched == Pages{1});
}

TEST_CASE("a discard drops a remote page, unless that may have been written since") {
  Hinter hinter;
  Process& process = *hinter.process;
  const PageRange page = hinter.start_evicting_a_page();

  // Another thread's unfinished hint keeps the discard in the ring while the page leaves.
  shim::HintRing& ring = process.channel()->hints;
  const std::uint32_t place = ring.reserve(1).value_or(0);
  hinter.hint(Kind::discard, page);
  space_of(process).finish_task(shim::Outcome::moved, 1);
  hinter.poll();
  ring.fill(place, {Kind::cold, page});
  hinter.poll();
  REQUIRE(ring.size() == 0);
  CHECK(process.pages.remote() == Pages{1});

  hinter.hint(Kind::discard, page);
  CHECK(process.pages.remote() == Pages{});
}

TEST_CASE("pins leave half of a user's regions to mappings, and can still be lifted") {
  Hinter hinter;
  const RegionMap& regions = hinter.process->regions;
  const auto pages = [](std::uint64_t first, std::uint64_t count) {
    return PageRange::of(kHeap.first + Pages{first}, Pages{count});
  };
  for (std::uint64_t pin = 0; pin < kMostRegions; ++pin)
    hinter.hint(Kind::keep_local, pages(pin * 8, 3));
  CHECK(regions.size() == kMostRegions / 2);

  const PageRange middle = pages(9, 1);
  REQUIRE(regions.find(middle.first)->traits.kept_local);
  hinter.hint(Kind::stop_keeping, middle);
  CHECK(!regions.find(middle.first)->traits.kept_local);
}

}  // namespace
}  // namespace far
