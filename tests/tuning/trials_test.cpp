#include <algorithm>
#include <cmath>

#include "policies/tuning/trials.h"
#include "tests/support/catch.h"
#include "tests/tuning/sketch.h"

namespace far::tuning {
namespace {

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
