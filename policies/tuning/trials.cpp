#include "policies/tuning/trials.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "policies/tuning/config_text.h"

namespace far::tuning {
namespace {

constexpr double kHopeless = 1.3;

struct Variation {
  std::string_view change;
  void (*apply)(Choices&);
};

constexpr std::array kVariations{
    Variation{"as planned", [](Choices&) {}},
    Variation{"with short lines", [](Choices& choices) { choices.short_lines = true; }},
    Variation{"with little room for scans",
              [](Choices& choices) { choices.stream_room = Choices::StreamRoom::little; }},
    Variation{"with much room for scans",
              [](Choices& choices) { choices.stream_room = Choices::StreamRoom::much; }},
    Variation{"without phases", [](Choices& choices) { choices.phases = false; }},
    Variation{"with 4K lines", [](Choices& choices) { choices.longest_line = Pages{1}; }},
    Variation{"with sizes that follow demand", [](Choices& choices) { choices.sizes = false; }},
    Variation{"with direct-mapped streams",
              [](Choices& choices) { choices.direct_streams = true; }},
};

/// The two take turns, so that a machine whose speed drifts favours neither. One lost turn is
/// forgiven, at the price of one more win.
Round contest(const Plan& plan, const Plan& rival, double usual, const TrialRules& rules) {
  Round round;
  int lead = 0;
  for (int losses = 0; losses < 2 && lead < rules.wins;) {
    const double seconds = round.seconds.emplace_back(rules.time(plan, 2 * usual + 1));
    if (std::isinf(seconds)) return round;
    usual = round.rival_seconds.emplace_back(rules.time(rival, INFINITY));
    if (seconds > usual * kHopeless && round.seconds.size() == 1) return round;
    const bool won = seconds < usual * kWinning;
    lead += won ? 1 : -1;
    losses += won ? 0 : 1;
  }
  round.kept = lead >= rules.wins && median(round.seconds) < median(round.rival_seconds) * kWinning;
  return round;
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Verdict try_plans(const Profile& profile, const TrialRules& rules) {
  Verdict verdict{.plan = default_plan(profile)};
  std::vector<double> defaults{rules.time(verdict.plan, INFINITY)};
  std::vector<double> best = defaults;
  std::set<std::string> tried{config_text(profile, verdict.plan)};
  Choices kept;
  for (const Variation& variation : kVariations) {
    if (verdict.rounds.size() == static_cast<std::size_t>(rules.rounds)) break;
    Choices choices = kept;
    variation.apply(choices);
    Plan plan = make_plan(profile, choices);
    if (!tried.insert(config_text(profile, plan)).second) continue;

    Round& round = verdict.rounds.emplace_back(contest(plan, verdict.plan, median(best), rules));
    round.change = variation.change;
    best.insert(best.end(), round.rival_seconds.begin(), round.rival_seconds.end());
    if (verdict.plan.is_default()) defaults = best;
    // Beating a plan that beat the default is not quite the same as beating the default.
    round.kept = round.kept && median(round.seconds) < median(defaults) * kWinning;
    if (round.kept) {
      kept = choices;
      best = round.seconds;
      verdict.plan = std::move(plan);
    }
    rules.on_round(round);
  }
  verdict.before = median(defaults);
  verdict.after = median(best);
  return verdict;
}

}  // namespace far::tuning
