#include <algorithm>
#include <cmath>
#include <numeric>

#include "policies/job_config.h"
#include "policies/tuning/config_text.h"
#include "policies/tuning/stretches.h"
#include "tests/support/catch.h"
#include "tests/tuning/sketch.h"

namespace far::tuning {
namespace {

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

}  // namespace
}  // namespace far::tuning
