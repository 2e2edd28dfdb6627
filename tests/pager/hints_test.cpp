// Hints at moments, and at limits, that the simulation seldom reaches.

#include "base/log.h"
#include "client/pager/pager.h"
#include "tests/fuzz/scripted_space.h"
#include "tests/store/simulated_cluster.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using fuzz::space_of;
using Kind = shim::Hint::Kind;

constexpr PageRange kHeap = PageRange::of(PageNumber{1U << 20U}, to_pages(gib(1)));
constexpr std::uint64_t kMostRegions = 40;

Limits few_regions() {
  Limits limits;
  limits[Resource::connections] = 100;
  limits[Resource::regions] = kMostRegions;
  return limits;
}

struct Hinter {
  Hinter() {
    log::start("fard", log::Level::error);
    cluster.add_node(mib(64));
    store =
        cluster.open_store({.memnodes = {testing::SimulatedCluster::kName}, .slab_size = mib(2)});
    store->finish_recovery();
    pager.emplace(
        tables, *store, [] { return shim::Token{}; }, Sharing{.accounts = &accounts});
    const auto hello = std::make_unique<shim::Hello>();
    hello->local = mib(1);
    Job& job = pager->roster().open_job(60001, *hello, hello->local);
    process = &pager->attach(job, std::make_unique<fuzz::ScriptedSpace>(), PageNumber{1});
    pager->roster().release_job(job);
    space_of(*process).connect();
    space_of(*process).request({.kind = shim::Request::Kind::track, .range = kHeap});
    poll();
  }

  void poll(int rounds = 20) {
    for (; rounds > 0; --rounds) {
      pager->on_readable(process->id);
      for (const Instant end = cluster.now() + 500us; cluster.now() < end;)
        cluster.sleep_until(end);
      pager->poll(cluster.now());
    }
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
    REQUIRE(process->task_posted);
    return page;
  }

  testing::SimulatedCluster cluster{1};
  std::unique_ptr<NodeStore> store;
  Tables tables{{}};
  Accounts accounts{few_regions()};
  std::optional<Pager> pager;
  Process* process = nullptr;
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
  hinter.pager->resume(process, std::move(process.space));
  const SectionCounters& counters = process.job.sections.front().counters;
  if (const bool by_phase = GENERATE(false, true); by_phase) {
    process.wishes.push_back({.range = page});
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
  CHECK(process.remote == Pages{1});

  hinter.hint(Kind::discard, page);
  CHECK(process.remote == Pages{});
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
  REQUIRE(regions.find(middle.first)->traits.pinned);
  hinter.hint(Kind::stop_keeping, middle);
  CHECK(!regions.find(middle.first)->traits.pinned);
}

}  // namespace
}  // namespace far
