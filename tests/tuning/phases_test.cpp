#include <fmt/format.h>

#include "base/error.h"
#include "policies/job_config.h"
#include "policies/phase_tracker.h"
#include "proto/shim_messages.h"
#include "tests/support/catch.h"

namespace far::test {
namespace {

using namespace std::chrono_literals;

static_assert(config_limits::kMostContexts == shim::kMostContexts);

constexpr std::string_view kSections = R"(local = "100M"
[[section]]
name = "a"
match = { context = ["00000000000000ff", "FFFFFFFFFFFFFFFF"] }
size = "30%"
[[section]]
name = "b"
size = "30%"
[[section]]
name = "c"
size = "30%"
)";

constexpr std::string_view kPhases = R"([[phase]]
name = "load"
use = { a = "90%" }
next = ["sort"]
[[phase]]
name = "merge"
use = { b = "40M", c = "40M" }
on_free = ["a"]
[[phase]]
name = "sort"
use = { b = "50%" }
keep = { c = "40%" }
fetch = ["b", "c"]
next = ["merge"]
on_alloc = ["b"]
)";

constexpr std::size_t kA = 1, kB = 2, kC = 3;

JobConfig parse(std::string_view rest) {
  return ConfigFile(fmt::format("{}{}", kSections, rest), "far.toml").for_budget({});
}

struct Program {
  /// Returns the phase that it is in afterwards.
  std::string faults(std::size_t section, Pages pages = PhaseTracker::kCue, Duration after = 1s) {
    tracker.on_faults(section, pages, now += after);
    return phase();
  }
  /// Each fault comes after `work`, and holds up so many threads for `wait`.
  void misses(std::size_t section, int count, Duration work, Duration wait, int threads = 1) {
    for (int miss = 0; miss < count; ++miss) {
      tracker.note({1, Pages{}, {}}, now += work);
      tracker.on_faults(section, Pages{1}, now);
      tracker.note({0, Pages{1}, wait * threads}, now += wait);
    }
  }
  std::string phase() const { return tracker.current() != nullptr ? tracker.current()->name : ""; }

  PhaseTracker tracker{parse(kPhases).phases};
  Instant now;
};

TEST_CASE("a config gives calling contexts and phases") {
  const JobConfig config = parse(kPhases);
  CHECK(config.sections[kA].match->contexts == std::vector<std::uint64_t>{255, UINT64_MAX});
  const PhaseConfig& sort = config.phases.at(2);
  CHECK(sort.used == only_section(kB));
  CHECK(sort.sizes == std::vector<std::optional<Pages>>{
                          {}, kSmallestShare, to_pages(mib(50)), to_pages(mib(40))});
  CHECK(sort.fetch == std::vector{kB, kC});
  CHECK(sort.next == std::vector<std::size_t>{1});
}

TEST_CASE("a mistake in a phase or a context is reported with its line") {
  const auto [text, line, words] = GENERATE(table<std::string, int, std::string>({
      {"[[phase]]\nuse = { a = \"1M\" }", 12, "no name"},
      {"[[phase]]\nname = \"p\"\n[[phase]]\nname = \"P\"", 15, "earlier phase"},
      {"[[phase]]\nname = \"p\"\nuse = { d = \"1M\" }", 14, "\"d\""},
      {"[[phase]]\nname = \"p\"\nuse = \"a\"", 14, "must be a table"},
      {"[[phase]]\nname = \"p\"\nuse = { a = \"50%\" }", 12, "over the budget"},
      {"[[phase]]\nname = \"p\"\nuse = { default = \"1M\" }", 14, "follows demand"},
      {"[[phase]]\nname = \"p\"\nkeep = { a = \"1M\" }", 14, "no phase uses"},
      {"[[phase]]\nname = \"p\"\nfetch = [\"a\"]", 14, "no room"},
      {"[[phase]]\nname = \"p\"\nnext = [\"q\"]", 14, "\"q\""},
      {"ways = 1\n[[phase]]\nname = \"p\"\nuse = { c = \"1M\" }", 15, "remove ways"},
      {"match = { context = [\"ff\"] }", 12, "not a calling context"},
      {"match = { context = [] }", 12, "nothing would match"},
  }));
  std::string error = "accepted";
  try {
    parse(text);
  } catch (const Error& mistake) {
    error = mistake.what();
  }
  CAPTURE(text, error);
  CHECK(error.starts_with(fmt::format("far.toml:{}: ", line)));
  CHECK(error.find(words) != std::string::npos);
}

TEST_CASE("faults in an unused section start the expected phase, however late they come") {
  const Duration pause = GENERATE(Duration(10ms), Duration(10h));
  Program program;
  CHECK(program.faults(0, Pages{1000}, pause).empty());
  CHECK(program.faults(kA, PhaseTracker::kCue, pause) == "load");
  CHECK(program.faults(kB, PhaseTracker::kCue - Pages{1}, pause) == "load");
  CHECK(program.faults(kB, Pages{1}, pause) == "sort");
  CHECK(program.faults(kB, Pages{1000}, pause) == "sort");
  CHECK(program.faults(kC, PhaseTracker::kCue, pause) == "merge");
  CHECK(program.faults(kA, PhaseTracker::kCue, pause) == "load");
}

TEST_CASE("an allocation or a free starts a phase only where it is expected") {
  Program program;
  program.faults(kA);
  CHECK_FALSE(program.tracker.on_free(kA, program.now));
  CHECK(program.tracker.on_alloc(kB, program.now));
  CHECK(program.phase() == "sort");
  CHECK(program.tracker.on_free(kA, program.now));
  CHECK(program.phase() == "merge");
}

TEST_CASE("a config with no phases takes no cue") {
  PhaseTracker tracker({});
  CHECK_FALSE(tracker.on_alloc(kA, {}));
  CHECK_FALSE(tracker.on_free(kA, {}));
  CHECK_FALSE(tracker.on_faults(kA, Pages{100}, {}));
}

TEST_CASE("a program's mark names its phase") {
  Program program;
  CHECK_FALSE(program.tracker.on_mark("unknown"));
  CHECK(program.tracker.on_mark("Merge"));
  CHECK(program.phase() == "merge");
}

TEST_CASE("a plan that the program does not follow is given up") {
  Program program;
  for (int turn = 0; turn < 20; ++turn) program.faults(turn % 2 == 0 ? kA : kC, Pages{8}, 100us);
  CHECK(program.tracker.has_given_up());
  CHECK(program.faults(kB).empty());
}

TEST_CASE("a plan is given up however slow the link is") {
  const Duration wait = GENERATE(Duration(20us), Duration(1ms), Duration(1s));
  Program program;
  for (int turn = 0; turn < 20; ++turn) program.misses(turn % 2 == 0 ? kA : kC, 16, wait / 2, wait);
  CHECK(program.tracker.has_given_up());
}

TEST_CASE("phases of much work or many misses are followed on a slow link") {
  const auto [count, work] = GENERATE(table<int, Duration>({{16, 2ms}, {300, 0ms}}));
  Program program;
  for (int turn = 0; turn < 40; ++turn) program.misses(turn % 2 == 0 ? kA : kC, count, work, 1ms);
  CHECK(program.tracker.changes() == 40);
}

TEST_CASE("phases that wait for room as they fill memory are followed") {
  Program program;
  for (int turn = 0; turn < 40; ++turn) {
    program.faults(turn % 2 == 0 ? kA : kC, PhaseTracker::kCue, 1ms);
    program.tracker.note({0, to_pages(mib(30)), 1s}, program.now += 1s);
  }
  CHECK(program.tracker.changes() == 40);
}

TEST_CASE("only cues that come together start the phase that uses both") {
  const auto [wait, phase] = GENERATE(table<Duration, std::string>({{10us, "both"}, {1ms, "b"}}));
  constexpr std::string_view kWithBoth = R"([[phase]]
name = "a"
use = { a = "50%" }
[[phase]]
name = "b"
use = { b = "50%" }
[[phase]]
name = "both"
use = { a = "30%", b = "30%" }
)";
  Program program{PhaseTracker(parse(kWithBoth).phases), {}};
  program.misses(kA, 16, 0ms, wait);
  program.misses(kB, 8, 0ms, wait);
  CHECK(program.phase() == phase);
}

TEST_CASE("waits side by side count once against a phase") {
  Program program;
  for (int turn = 0; turn < 40; ++turn) {
    program.misses(turn % 2 == 0 ? kA : kC, 16, 0ms, 1ms, 32);
    program.now += 20ms;
  }
  CHECK(program.tracker.changes() == 40);
}

}  // namespace
}  // namespace far::test
