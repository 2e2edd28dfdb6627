#pragma once

#include <functional>

#include "policies/tuning/plan.h"

/// Trying plans out, so that only what really is faster is kept.
namespace far::tuning {

inline constexpr int kMostRounds = 5;
/// A turn is won, and a change kept, only by this margin. Less is usually noise.
inline constexpr double kWinning = 0.97;

/// One change, timed in turns with the best plan before it.
struct Round {
  std::string change;
  /// Infinite for a run that failed, or was stopped for taking too long.
  std::vector<double> seconds;
  std::vector<double> rival_seconds;
  bool kept = false;
};

struct Verdict {
  Plan plan;
  /// The medians of the default's runs, and of `plan`'s.
  double before = 0;
  double after = 0;
  std::vector<Round> rounds;
};

struct TrialRules {
  /// Runs the program with a plan, and returns its time, or infinity if it is over the limit.
  std::function<double(const Plan&, double limit)> time;
  std::function<void(const Round&)> on_round;
  int rounds = kMostRounds;
  /// How many turns a change must win.
  int wins = 3;
};

double median(std::vector<double> values);

/// Starts from the default, and tries one change in each round.
Verdict try_plans(const Profile& profile, const TrialRules& rules);

}  // namespace far::tuning
