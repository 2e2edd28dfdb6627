#include "tests/pager/simulation.h"

#include <cstdlib>

#include "base/log.h"
#include "tests/support/catch.h"

// FAR_SEED=N replays one seed, and FAR_TRACE=1 prints its steps. FAR_SEEDS=N tries N in each test.
namespace far::testing {
namespace {

constexpr const char* kSections = R"(
[[section]]
name = "default"
prefetch = "leap"

[[section]]
name = "direct"
size = "256K"
line = "32K"
ways = 1
replace = "fifo"
prefetch = "next"

[[section]]
name = "two-way"
size = "128K"
line = "8K"
ways = 2
prefetch = "stride"

[[section]]
name = "stream"
line = "16K"
prefetch = "readahead"
)";

constexpr const char* kShortLines = R"(
section = [
  { name = "default", line = "256" },
  { name = "direct", size = "128K", line = "64", ways = 1, replace = "fifo" },
  { name = "three-way", size = "256K", line = "1K", ways = 3, replace = "clock" },
  { name = "pages", line = "16K" },
]
)";

constexpr const char* kHugeLines = R"(
[[section]]
name = "default"
line = "2M"

[[section]]
name = "small"
)";

constexpr const char* kPhases = R"(
section = [
  { name = "a", size = "25%", line = "16K", match = { context = "0000000000000001" } },
  { name = "b", size = "25%", match = { context = "0000000000000002" } },
  { name = "c", size = "25%" },
]
phase = [
  { name = "1", use = { a = "60%", b = "20%" }, fetch = ["a"], next = ["2"] },
  { name = "2", use = { b = "40%", c = "40%" }, fetch = ["c"], on_alloc = ["c"], next = ["3"] },
  { name = "3", use = { c = "20%", a = "20%" }, keep = { b = "50%" }, fetch = ["b"], on_free = ["b"] },
]
)";

std::optional<std::uint64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : std::optional(std::stoull(text));
}

void start_log() {
  log::start("fard", std::getenv("FAR_TRACE") != nullptr ? log::Level::debug : log::Level::none);
}

/// Runs the scenario from `seeds` seeds, and from more until each of `races` has happened, since
/// any change to the pager changes what a seed does.
void explore(Scenario scenario, std::uint64_t seeds, std::vector<std::string_view> races) {
  constexpr std::uint64_t kMostSeeds = 60;
  start_log();
  const bool varies_config = scenario.config.empty();
  Sightings sightings;
  const auto run = [&](std::uint64_t seed) {
    INFO("replay with FAR_SEED=" << seed);
    if (varies_config) scenario.config = seed % 2 == 0 ? kSections : "";
    REQUIRE_NOTHROW(simulate(scenario, seed, sightings));
  };
  if (const std::optional<std::uint64_t> only = number_in("FAR_SEED")) return run(*only);

  seeds = number_in("FAR_SEEDS").value_or(seeds);
  races.insert(races.end(), {"pages are written", "pages are fetched"});
  for (std::uint64_t seed = 1; seed <= seeds || (!races.empty() && seed <= kMostSeeds); ++seed) {
    run(seed);
    std::erase_if(races, [&](std::string_view race) { return sightings.contains(race); });
  }
  for (const std::string_view race : races) FAIL_CHECK("this never happened: " << race);
}

/// A run may take only a small part of the budget, so that must be larger than usual.
Scenario with_runahead(Scenario scenario) {
  scenario.runahead = true;
  scenario.budget = mib(4);
  scenario.address_space = kChunkPages * 12;
  scenario.longest_range = Pages{600};
  scenario.touch_percent = 80;
  return scenario;
}

TEST_CASE("every read is right, whatever races with the pager") {
  explore({}, 6,
          {"pages are prefetched",
           "a fault is read before an event",
           "events are read out of order",
           "a fault is read in mid-task",
           "an event is read in mid-task",
           "an event cancels a move",
           "the evictor finds a page unchanged",
           "a signal ends a fault",
           "COPY stops part-way",
           "COPY meets an event",
           "COPY spans mappings",
           "COPY finds a page",
           "MOVE meets an event",
           "MOVE finds a hole",
           "MOVE refuses a forked page",
           "MOVE refuses a pinned page",
           "MOVE refuses a locked page",
           "MOVE refuses a read-only page",
           "a discard takes a page that was just copied in",
           "a survey finds a survivor of MADV_FREE",
           "settling waits for a discard",
           "MAP_FIXED replaces a mapping",
           "MREMAP_FIXED replaces a mapping",
           "MREMAP_DONTUNMAP keeps its source",
           "a mapping grows with no event",
           "fork through libc",
           "raw fork",
           "a raw fork's child forks",
           "a fork passes the gate",
           "fork in mid-task",
           "fork wipes a remote page",
           "fork leaves out a remote page",
           "a process ends in mid-task",
           "a hint waits",
           "a hint meets a victim",
           "a hint makes no sense",
           "a hint discards a page that is not local",
           "pages are pinned",
           "pages are marked cold"});
}

TEST_CASE(
    "calls whose events overtake each other give the right bytes, or SIGBUS where they raced") {
  const bool kills_daemon = GENERATE(false, true);
  explore(
      {.address_space = kChunkPages * 2,
       .longest_range = Pages{100},
       .operations = 2500,
       .touch_percent = 15,
       .kills_daemon = kills_daemon},
      3,
      {"events are read out of order", "mmap reuses an address before its event",
       "mremap reuses an address before its event", "a mapping is parked", "a fork races an unmap",
       "a race gives SIGBUS", "an address is freed again before its first event ends"});
}

TEST_CASE("a kernel that overstates a remap's length loses nothing") {
  const Scenario scenario{.address_space = kChunkPages * 2,
                          .longest_range = Pages{100},
                          .touch_percent = 15,
                          .quirks = {.overstates_remaps = true}};
  explore(scenario, 3, {"a remap is overstated", "MREMAP_DONTUNMAP keeps its source"});
  Scenario with_kills = scenario;
  with_kills.kills_daemon = true;
  explore(with_kills, 3, {"a replayed remap waits for its length"});
}

TEST_CASE("the budget holds at every instant") {
  explore({.steady = true}, 2, {"pins reach their limit"});
}

TEST_CASE("a plan's phases lose nothing, and keep to the budget") {
  explore({.config = kPhases, .steady = true}, 1, {"a section waits for another to shrink"});
  explore({.config = kPhases, .stops = true, .kills_daemon = true}, 1, {"a phase begins"});
}

TEST_CASE("a stopped process loses nothing") {
  explore({.stops = true}, 2, {"an evictor is late"});
}

TEST_CASE("programs go on when the nodes are full") {
  explore({.node_capacity = mib(2)}, 2, {"the nodes are full"});
}

TEST_CASE("a lost page gives SIGBUS and never wrong bytes") {
  explore({.loses_node = true}, 2, {"a lost page gives SIGBUS"});
}

TEST_CASE("the daemon may be killed at any instant") {
  explore({.stops = true, .kills_daemon = true}, 4,
          {"the daemon dies between polls", "the daemon dies in mid-poll",
           "the daemon dies while it recovers", "a task is inherited", "a fork is replayed",
           "a remap is replayed", "an unmap is replayed", "a replayed event waits for a task"});
}

TEST_CASE("the daemon may be killed while a fork waits for a task") {
  explore({.touch_percent = 40, .stops = true, .kills_daemon = true, .kills_in_mid_task = true}, 2,
          {"a replayed fork waits for a task", "a fork waits for a task through two daemons",
           "a waiting fork's child is lost"});
}

TEST_CASE("several movers lose nothing, whatever races with them") {
  explore({.movers = 3}, 3,
          {"a read waits for a mover's copy", "COPY meets an event", "COPY stops part-way"});
  explore({.stops = true, .kills_daemon = true, .loses_node = true, .movers = 4, .encrypts = true},
          3,
          {"a read waits for a mover's copy", "the daemon dies in mid-poll",
           "a lost page gives SIGBUS"});
}

TEST_CASE("the daemon may be killed while the nodes are full") {
  explore({.node_capacity = mib(2), .kills_daemon = true}, 12,
          {"the nodes are full", "a task is inherited", "a task is committed twice"});
}

TEST_CASE("huge pages move in and out whole") {
  explore({.budget = mib(32),
           .config = kHugeLines,
           .address_space = kChunkPages * 32,
           .longest_range = kChunkPages * 6,
           .node_capacity = mib(256),
           .operations = 400,
           .stops = true,
           .kills_daemon = true,
           .huge_pages = true},
          2, {"a huge page moves in", "a huge page is refused"});
}

TEST_CASE("runahead loses no byte and no thread, whatever its interpreter says", "[runahead]") {
  explore(with_runahead({}), 3,
          {"runahead fetches pages",
           "a thread is held",
           "several runs are under way",
           "a later pass is asked for",
           "a run that always leads on goes on",
           "an interpreter foresees rightly",
           "an interpreter names a page that cannot exist",
           "an interpreter gives a wrong count",
           "an interpreter answers another run",
           "an interpreter talks without end",
           "an interpreter is late",
           "an interpreter is silent",
           "an interpreter dies in mid-run",
           "an idle interpreter is ended",
           "a copy leaves an unread fault asleep",
           "a signal ends a hold",
           "an event while a thread is held",
           "a held thread's page is evicted",
           "a forked child runs ahead",
           "the presence table calls a page local",
           "a page that was called local is unmapped"});
}

TEST_CASE("a process can fork while one of its threads is held", "[runahead]") {
  // With fewer touches there are more forks.
  Scenario scenario = with_runahead({});
  scenario.touch_percent = 55;
  explore(scenario, 1, {"a fork while a thread is held"});
}

TEST_CASE("runahead keeps to the budget at every instant", "[runahead]") {
  explore(with_runahead({.steady = true}), 1, {"runahead fetches pages"});
}

TEST_CASE("a held thread outlives its daemon, a stop and a lost node", "[runahead]") {
  explore(with_runahead({.stops = true, .kills_daemon = true}), 2,
          {"runahead fetches pages", "the daemon dies while a thread is held"});
  explore(
      with_runahead({.loses_node = true, .movers = 3}), 1,
      {"runahead fetches pages", "a lost page gives SIGBUS", "a read waits for a mover's copy"});
}

Scenario with_rows(Scenario scenario) {
  scenario.rows = true;
  scenario.config = kShortLines;
  scenario.operations = 4000;
  scenario.touch_percent = std::max<std::uint64_t>(scenario.touch_percent, 80);
  return scenario;
}

TEST_CASE("gathers and scatters agree with plain accesses, whatever races with them", "[rows]") {
  const shim::Owner owner = GENERATE(shim::Owner::program, shim::Owner::allocator);
  explore(with_rows({.owner = owner}), 2,
          {"a gather finds a line in the cache", "a child finds a line in its cache",
           "a lookup meets an event", "fard serves a gather", "fard serves a scatter",
           "fard refuses a row", "a scatter repeats an address",
           "a page comes in before its scatter returns", "scattered writes are merged", "raw fork",
           "MREMAP_FIXED replaces a mapping", "a hint discards a page that is not local"});
}

TEST_CASE("no line outlives its mapping, however soon its address is used again", "[rows]") {
  explore(with_rows({}), 2, {"a cache looks current, and has a line of a freed address"});
}

TEST_CASE("caches of short lines keep to the budget at every instant", "[rows]") {
  explore(with_rows({.steady = true}), 2, {"a gather finds a line in the cache"});
  Scenario in_phases = with_rows({.steady = true});
  in_phases.config = kPhases;
  in_phases.config.replace(in_phases.config.find("16K"), 3, "256");
  explore(in_phases, 1, {"a gather finds a line in the cache", "a phase begins"});
}

TEST_CASE("scattered writes outlive the daemon, whenever it is killed", "[rows]") {
  explore(with_rows({.stops = true, .kills_daemon = true, .encrypts = GENERATE(false, true)}), 3,
          {"fard serves a scatter", "scattered writes are merged", "the daemon dies in mid-poll",
           "the daemon dies while it recovers"});
}

TEST_CASE("rows go on when a node is lost or full, and are never wrong", "[rows]") {
  explore(with_rows({.loses_node = true, .movers = 3}), 2,
          {"fard serves a scatter", "a lost page gives SIGBUS"});
  explore(with_rows({.node_capacity = mib(2)}), 2, {"fard serves a scatter", "the nodes are full"});
}

TEST_CASE("the Channel orders a real evictor thread", "[threads]") {
  explore({.operations = 400, .real_evictor_threads = true}, 2, {});
}

TEST_CASE("real mover threads share nothing with the worker but their chores", "[threads]") {
  explore({.operations = 400, .movers = 3, .encrypts = GENERATE(false, true), .real_movers = true},
          1, {"a mover's thread copies"});
}

TEST_CASE("a seed replays identically") {
  start_log();
  const Scenario scenario{
      .config = kSections, .operations = 500, .stops = true, .kills_daemon = true};
  Sightings first;
  Sightings second;
  const std::uint64_t fingerprint = simulate(scenario, 1, first);
  CHECK(simulate(scenario, 1, second) == fingerprint);
  CHECK(first == second);
  CHECK(simulate(scenario, 2, second) != fingerprint);
}

}  // namespace
}  // namespace far::testing
