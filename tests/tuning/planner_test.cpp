#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "policies/job_config.h"
#include "policies/tuning/config_text.h"
#include "policies/tuning/sizing.h"
#include "policies/tuning/stretches.h"
#include "policies/tuning/trials.h"
#include "tests/support/catch.h"

namespace far::tuning {
namespace {

constexpr double kMiB = 256;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  double fraction() { return static_cast<double>(below(1001)) / 1000; }

 private:
  std::mt19937_64 engine_;
};

SizingProblem random_problem(Dice& dice, std::size_t phases, std::size_t sections) {
  SizingProblem problem{.budget = Pages{sections * 10 + dice.below(2000)}};
  problem.phases.assign(phases, std::vector<SizeRequest>(sections));
  for (std::vector<SizeRequest>& claims : problem.phases) {
    for (SizeRequest& claim : claims) {
      const bool idle = dice.below(3) == 0;
      claim = {.accesses = idle ? 0 : 1 + dice.fraction(), .move_cost = dice.fraction() / 1000};
      Pages size{10};
      for (double stall = idle ? 0 : 1; claim.options.size() < 3; stall *= dice.fraction()) {
        claim.options.push_back({size, stall, amount(size)});
        size += Pages{1 + dice.below(600)};
      }
    }
  }
  for (std::size_t phase = 1; phase < phases; ++phase) {
    problem.changes.push_back({phase - 1, phase, 1 + static_cast<int>(dice.below(3))});
  }
  return problem;
}

bool fits(const SizingProblem& problem, const Sizing& sizing) {
  for (std::size_t phase = 0; phase < problem.phases.size(); ++phase) {
    Pages total;
    for (std::size_t section = 0; section < sizing[phase].size(); ++section) {
      total += problem.phases[phase][section].options.at(sizing[phase][section]).size;
    }
    if (total > problem.budget) return false;
  }
  return true;
}

/// Counts through every sizing.
double least_stall(const SizingProblem& problem) {
  Sizing sizing(problem.phases.size(), std::vector<std::size_t>(problem.phases.front().size()));
  double least = INFINITY;
  for (bool carry = false; !carry;) {
    if (fits(problem, sizing)) least = std::min(least, predicted_stall(problem, sizing));
    carry = true;
    for (auto& options : sizing) {
      for (std::size_t& option : options) {
        if (carry) carry = (option = (option + 1) % 3) == 0;
      }
    }
  }
  return least;
}

TEST_CASE("the integer program finds the least stall that fits, and the knapsack fits too") {
  Dice dice(GENERATE(range(1, 31)));
  const SizingProblem problem = random_problem(dice, 1 + dice.below(2), 2 + dice.below(2));
  const std::optional<Sizing> exact = size_by_integer_program(problem);
  REQUIRE(exact);
  CHECK(fits(problem, *exact));
  CHECK(predicted_stall(problem, *exact) <= least_stall(problem) * 1.002 + 1e-9);
  CHECK(fits(problem, size_greedily(problem)));
}

TEST_CASE("a problem too large for the integer program is left to the knapsack") {
  Dice dice(1);
  const SizingProblem problem = random_problem(dice, 40, 12);
  CHECK_FALSE(size_by_integer_program(problem));
  CHECK(fits(problem, size_greedily(problem)));
}

TEST_CASE("the knapsack takes the densest first, and halves what does not fit") {
  const auto claim = [](std::uint64_t size, double accesses) {
    return SizeRequest{{{Pages{1}}, {Pages{size / 4}}, {Pages{size / 2}}, {Pages{size}}}, accesses};
  };
  const SizingProblem problem{Pages{1000}, {{claim(1600, 9000), claim(400, 8000)}}};
  CHECK(size_greedily(problem) == Sizing{{1, 3}});
}

/// Builds the profile of an imagined program.
class Sketch {
 public:
  explicit Sketch(double budget) {
    profile.budget = whole(budget);
    for (std::size_t line = 0; line < kLineSizes; ++line) {
      profile.link.miss[line] = 25e-6 + 2e-6 * std::exp2(line);
    }
  }

  /// One without a stride is read uniformly.
  std::size_t object(std::string name, double size, std::int64_t stride = 0) {
    Object& made = profile.objects.emplace_back();
    made = {.context = profile.objects.size(),
            .calls = {{.function = std::move(name)}},
            .size = size,
            .stall = 1,
            .stride = stride};
    for (std::size_t line = 0; line < kLineSizes; ++line) {
      made.lines[line] = stride == 1 ? size / std::exp2(line) : size;
    }
    return profile.objects.size() - 1;
  }

  /// One of which short rows are gathered at random.
  std::size_t table(std::string name, double size, std::uint64_t row_size) {
    const std::size_t made = object(std::move(name), size);
    profile.objects[made].rows = {Bytes{row_size}, 0.1, 0.9};
    return made;
  }

  void stretch(const std::vector<std::size_t>& active, const std::vector<std::size_t>& idle = {}) {
    Stretch& made = profile.stretches.emplace_back(Stretch{profile.seconds, profile.seconds + 1});
    profile.seconds = made.end;
    for (const std::size_t object : idle)
      made.uses.push_back({object, profile.objects[object].size});
    for (const std::size_t object : active) {
      const Object& facts = profile.objects[object];
      Use use{object, facts.size, true};
      use.prefetched = facts.stride == 0 ? 0 : 1;
      for (std::size_t point = 0; point < FootprintCurve::kPoints; ++point) {
        const double window = FootprintCurve::window(point);
        use.footprint.pages[point] =
            facts.size * (facts.stride == 0 ? 1 - std::exp(-20 * window) : window);
      }
      made.uses.push_back(use);
    }
  }

  Profile profile;
};

std::size_t section_named(const Plan& plan, std::string_view name) {
  const auto found = std::ranges::find(plan.config.sections, name, &SectionConfig::name);
  REQUIRE(found != plan.config.sections.end());
  return found - plan.config.sections.begin();
}

TEST_CASE("a table that is read at random gets room for all of it, and a scan long lines") {
  Sketch sketch(128 * kMiB);
  sketch.stretch({sketch.object("edges", 448 * kMiB, 1), sketch.object("nodes", 64 * kMiB)});
  const Plan plan = make_plan(sketch.profile, {});
  const SectionConfig& nodes = plan.config.sections[section_named(plan, "nodes")];
  const SectionConfig& edges = plan.config.sections[section_named(plan, "edges")];
  CHECK(plan.exact);
  CHECK(plan.phases.empty());
  CHECK(*nodes.size > to_pages(mib(64)));
  CHECK((nodes.line == Pages{1} && nodes.prefetch == "none"));
  CHECK((edges.line >= Pages{32} && edges.replace == "fifo"));
}

TEST_CASE("a scan gets little room only if the link keeps up with it anyway") {
  Sketch sketch(128 * kMiB);
  sketch.stretch({sketch.object("edges", 448 * kMiB, 1)});
  CHECK(*make_plan(sketch.profile, {}).config.sections.at(1).size > to_pages(mib(32)));
  sketch.profile.seconds = 100;
  CHECK(*make_plan(sketch.profile, {}).config.sections.at(1).size <= to_pages(mib(4)));
}

TEST_CASE("objects that are used alike share a section") {
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.object("in", 200 * kMiB, 1), sketch.object("out", 200 * kMiB, 1),
                  sketch.object("index", 20 * kMiB)});
  const std::vector<Group> groups = group_objects(sketch.profile);
  REQUIRE(groups.size() == 3);
  CHECK(groups[1].objects == std::vector<std::size_t>{0, 1});
}

TEST_CASE("objects that are never in use together have the same memory in turn") {
  const bool stay_alive = GENERATE(false, true);
  Sketch sketch(64 * kMiB);
  const std::size_t first = sketch.object("first", 48 * kMiB);
  const std::size_t second = sketch.object("second", 48 * kMiB);
  sketch.stretch({first}, stay_alive ? std::vector{second} : std::vector<std::size_t>{});
  sketch.stretch({second}, stay_alive ? std::vector{first} : std::vector<std::size_t>{});
  const Plan plan = make_plan(sketch.profile, {});
  if (!stay_alive) {
    REQUIRE(plan.groups.size() == 2);
    CHECK(*plan.config.sections[1].size > to_pages(mib(48)));
    return;
  }
  REQUIRE(plan.config.phases.size() == 2);
  CHECK(*plan.config.phases[0].sizes[section_named(plan, "first")] > to_pages(mib(48)));
  CHECK(*plan.config.phases[1].sizes[section_named(plan, "second")] > to_pages(mib(48)));
  CHECK(plan.config.phases[0].next == std::vector<std::size_t>{1});
}

TEST_CASE("the next phase's object is fetched ahead where there is room") {
  Sketch sketch(64 * kMiB);
  for (const char* name : {"a", "b", "c"}) sketch.object(name, 24 * kMiB);
  for (int round = 0; round < 2; ++round) {
    for (std::size_t at = 0; at < 3; ++at) sketch.stretch({at}, {(at + 1) % 3, (at + 2) % 3});
  }
  const Plan plan = make_plan(sketch.profile, {});
  REQUIRE(plan.config.phases.size() == 3);
  CHECK(plan.config.phases[0].fetch ==
        std::vector{section_named(plan, "a"), section_named(plan, "b")});
}

TEST_CASE("only tables with one size of line share a section of short lines") {
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.table("users", 90 * kMiB, 200), sketch.table("items", 90 * kMiB, 256),
                  sketch.table("tags", 90 * kMiB, 8), sketch.object("index", 90 * kMiB)});
  REQUIRE(make_plan(sketch.profile, {}).groups.size() == 2);
  CHECK_FALSE(make_plan(sketch.profile, {}).config.sections[1].short_lines);

  const Plan plan = make_plan(sketch.profile, {.short_lines = true});
  const SectionConfig& users = plan.config.sections[section_named(plan, "users")];
  CHECK((users.short_line() == Bytes{256} && users.replace == "s3-fifo"));
  CHECK(users.match.value().contexts == std::vector<std::uint64_t>{1, 2});
  CHECK(plan.config.sections[section_named(plan, "tags")].short_line() == Bytes{64});
  CHECK_FALSE(plan.config.sections[section_named(plan, "index")].short_lines);
}

TEST_CASE("a plan with short lines has no phases, which gathers would not start") {
  Sketch sketch(64 * kMiB);
  sketch.object("first", 48 * kMiB);
  sketch.table("second", 48 * kMiB, 256);
  sketch.stretch({0}, {1});
  sketch.stretch({1}, {0});
  CHECK(make_plan(sketch.profile, {}).config.phases.size() == 2);
  CHECK(make_plan(sketch.profile, {.short_lines = true}).config.phases.empty());
}

TEST_CASE("memory from far_alloc gets a section of its own, by the name that the program gave") {
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.table("rows", 90 * kMiB, 256), sketch.table("load", 90 * kMiB, 256),
                  sketch.table("load", 90 * kMiB, 64)});
  sketch.profile.objects[1].section = "Rows";
  sketch.profile.objects[2].context = 0;
  const Plan plan = make_plan(sketch.profile, {.short_lines = true});
  CHECK(plan.config.sections[0].short_line() == Bytes{64});
  CHECK(plan.config.sections[section_named(plan, "rows-2")].match);
  const SectionConfig& named = plan.config.sections[section_named(plan, "Rows")];
  CHECK((!named.match && named.short_line() == Bytes{256}));
}

TEST_CASE("the ways of short lines are written too") {
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.table("rows", 90 * kMiB, 1024)});
  Plan plan = make_plan(sketch.profile, {.short_lines = true});
  plan.config.sections.at(1).short_lines.value().ways = 4;
  const JobConfig config = ConfigFile(config_text(sketch.profile, plan), "tuned").for_budget({});
  CHECK(config.sections.at(1).short_lines.value().ways == 4);
}

TEST_CASE("a line of a page and full ways are left out, so that compiled loops may choose") {
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.table("rows", 90 * kMiB, 1024)});
  Plan plan = make_plan(sketch.profile, {.short_lines = true});
  CHECK(config_text(sketch.profile, plan).find("\nline = ") != std::string::npos);
  plan.config.sections.at(1).short_lines.reset();
  const std::string text = config_text(sketch.profile, plan);
  CHECK(text.find("\nline = ") == std::string::npos);
  CHECK(text.find("\nways = ") == std::string::npos);
}

Profile random_profile(Dice& dice) {
  const std::array<std::string, 5> names{"load", "", "a::Default", "x\"\n[[phase]]", "\xff\xfe"};
  const std::array<std::string, 6> sections{"load", "LOAD", "load-2", "Default", "a b", names[3]};
  Sketch sketch(kMiB * std::exp2(dice.fraction() * 12));
  for (std::size_t count = 1 + dice.below(16); count > 0; --count) {
    sketch.object(names[dice.below(names.size())],
                  amount(sketch.profile.budget) * std::exp2(dice.fraction() * 8 - 6),
                  static_cast<std::int64_t>(dice.below(4)) - 1);
    Object& object = sketch.profile.objects.back();
    if (dice.below(2) == 0) object.rows = {Bytes{1ULL << dice.below(13)}, 0.1, 0.9};
    if (dice.below(3) == 0) object.section = sections[dice.below(sections.size())];
    if (dice.below(16) == 0) object.context = 0;
  }
  for (std::size_t count = 1 + dice.below(dice.below(8) == 0 ? 40 : 4); count > 0; --count) {
    std::array<std::vector<std::size_t>, 3> roles;
    for (std::size_t object = 0; object < sketch.profile.objects.size(); ++object) {
      roles[dice.below(3)].push_back(object);
    }
    sketch.stretch(roles[0], roles[1]);
  }
  return sketch.profile;
}

TEST_CASE("the plan for any profile is a config that fits its budget") {
  const int seed = GENERATE(range(1, 61));
  Dice dice(seed);
  const Profile profile = random_profile(dice);
  const Plan plan =
      make_plan(profile, {.phases = dice.below(4) != 0,
                          .sizes = dice.below(4) != 0,
                          .stream_room = static_cast<Choices::StreamRoom>(dice.below(3)),
                          .direct_streams = dice.below(2) != 0,
                          .short_lines = dice.below(2) != 0});
  const std::string text = config_text(profile, plan);
  CAPTURE(seed, text);
  const JobConfig config = ConfigFile(text, "tuned").for_budget({});
  CHECK(config.local == profile.budget);
  REQUIRE(config.sections.size() == plan.groups.size());
  REQUIRE(config.phases.size() == plan.phases.size());
  for (std::size_t section = 0; section < config.sections.size(); ++section) {
    const auto shape = [&](const JobConfig& of) {
      const SectionConfig& it = of.sections[section];
      return std::tuple(it.name, it.line, it.short_line(), it.ways, it.replace, it.prefetch,
                        it.match.has_value());
    };
    CHECK(shape(config) == shape(plan.config));
    if (const auto& match = config.sections[section].match) {
      CHECK(match->contexts.size() == plan.groups[section].objects.size());
    }
  }
  CHECK_NOTHROW(ConfigFile(text, "tuned").for_budget({.given = to_bytes(profile.budget * 2)}));
}

TEST_CASE("stretches end where the objects in use change, and not at pauses or stray touches") {
  std::vector<std::vector<double>> objects(2, std::vector<double>(200));
  std::fill_n(objects[0].begin(), 101, 10);
  std::fill_n(objects[1].begin() + 100, 100, 10);
  objects[0][40] = objects[0][41] = 0;
  objects[1][20] = 2;
  const std::vector<EpochRun> runs = split_into_stretches(objects, 200);
  REQUIRE(runs.size() == 2);
  CHECK((runs[0].objects == 1 && runs[1].objects == 2));
  CHECK((runs[0].end == 100 || runs[0].end == 101));
}

TEST_CASE("stretches cover any run, and are few") {
  Dice dice(GENERATE(range(1, 11)));
  const std::size_t epochs = 1 + dice.below(2048);
  std::vector<std::vector<double>> objects(1 + dice.below(20), std::vector<double>(epochs));
  for (std::vector<double>& pages : objects) {
    const std::size_t rarity = 1 + dice.below(40);
    for (double& count : pages) count = dice.below(rarity) == 0 ? dice.fraction() * 20 : 0;
  }
  const std::vector<EpochRun> runs = split_into_stretches(objects, epochs);
  CHECK(runs.size() <= kMostStretches);
  std::size_t next = 0;
  for (const EpochRun& run : runs) {
    REQUIRE((run.first == next && run.first < run.end));
    next = run.end;
  }
  CHECK(next == epochs);
}

Verdict judge(const std::function<double(const Plan&)>& time) {
  Sketch sketch(64 * kMiB);
  sketch.object("first", 40 * kMiB);
  sketch.object("second", 40 * kMiB);
  sketch.object("stream", 400 * kMiB, 1);
  sketch.stretch({0, 2}, {1});
  sketch.stretch({1, 2}, {0});
  const auto limited = [&](const Plan& plan, double limit) -> double {
    const double seconds = time(plan);
    return seconds > limit ? INFINITY : seconds;
  };
  Verdict verdict = try_plans(sketch.profile, {limited, [](const Round&) {}});
  CHECK(verdict.rounds.size() <= kMostRounds);
  return verdict;
}

TEST_CASE("a plan that is slower, or hardly faster, leaves the default") {
  const double seconds = GENERATE(9.9, 10.5, 15.0, 1000.0);
  const Verdict verdict = judge([&](const Plan& plan) { return plan.is_default() ? 10 : seconds; });
  CHECK(verdict.plan.is_default());
  CHECK(verdict.rounds.size() >= 3);
}

TEST_CASE("each change is kept only if it is faster") {
  const Verdict verdict = judge([](const Plan& plan) {
    if (plan.is_default()) return 10;
    return !plan.config.sections.back().size ? 9 : plan.phases.empty() ? 6 : 8;
  });
  CHECK((verdict.before == 10 && verdict.after == 6));
  CHECK(verdict.plan.phases.empty());
}

TEST_CASE("short lines are kept only if they beat the best plan with pages") {
  const double by_pages = GENERATE(8, 12);
  const double by_lines = GENERATE(5, 9, 11);
  const bool is_rest_of_heap = GENERATE(false, true);
  Sketch sketch(64 * kMiB);
  sketch.stretch({sketch.table("rows", 200 * kMiB, 256)});
  if (is_rest_of_heap) sketch.profile.objects[0].context = 0;
  const auto time = [&](const Plan& plan, double) {
    return plan.is_default() ? 10 : plan.config.sections.back().short_lines ? by_lines : by_pages;
  };
  const Verdict verdict = try_plans(sketch.profile, {time, [](const Round&) {}});
  CHECK(std::ranges::count(verdict.rounds, "with short lines", &Round::change) == 1);
  CHECK(verdict.after == std::min({10.0, by_lines, is_rest_of_heap ? 10 : by_pages}));
  CHECK(time(verdict.plan, 0) == verdict.after);
}

TEST_CASE("noise seldom lets a slower plan through") {
  int kept = 0;
  for (int seed = 1; seed <= 20; ++seed) {
    Dice dice(seed);
    const auto time = [&](const Plan& plan) {
      return (plan.is_default() ? 10 : 10.4) + dice.fraction() * 2;
    };
    kept += judge(time).plan.is_default() ? 0 : 1;
  }
  CHECK(kept <= 2);
}

}  // namespace
}  // namespace far::tuning
