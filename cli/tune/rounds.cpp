#include "cli/tune/rounds.h"

#include "base/log.h"
#include "cli/tune/html_report.h"
#include "cli/tune/listing.h"
#include "cli/tune/profiler.h"
#include "cli/tune/progress.h"
#include "policies/tuning/config_text.h"

namespace far::cli {
namespace {

using tuning::Profile;

Testbed::Run planned_run(const TuneOptions& options, const Profile& profile,
                         const tuning::Plan& plan) {
  Testbed::Run run = plain_run(options.run);
  if (!plan.is_default()) run.config = config_text(profile, plan);
  return run;
}

tuning::Verdict verify(const TuneOptions& options, const Testbed& testbed, const Profile& profile,
                       bool must_page) {
  const auto time = [&](const tuning::Plan& plan, double limit) -> double {
    Testbed::Run run = planned_run(options, profile, plan);
    run.limit_seconds = limit;
    try {
      const double seconds = testbed.time(run);
      if (must_page && plan.is_default() && !testbed.has_paged()) throw never_paged(options.run);
      return seconds;
    } catch (const CommandFailed& failure) {
      // Only a change that is on trial has a limit.
      if (std::isinf(limit)) throw;
      log::warning("with this change, {}", failure.what());
      return INFINITY;
    }
  };
  int number = 0;
  const auto on_round = [&](const tuning::Round& round) {
    tell("round {}, {}: {}; {}", ++number, round.change, describe_times(round),
         round.kept ? "kept" : "dropped");
  };
  tell("timing the default, and then each change against the best so far");
  return try_plans(profile, {time, on_round, options.rounds, options.wins});
}

}  // namespace

Tuned run_rounds(const TuneOptions& options, const Testbed& testbed, Profile profile,
                 bool must_page) {
  list_profile(profile, stderr);
  tuning::Verdict verdict = verify(options, testbed, profile, must_page);
  return {std::move(profile), std::move(verdict)};
}

double time_again(const TuneOptions& options, const Testbed& testbed, const Tuned& tuned) {
  const Testbed::Run run = planned_run(options, tuned.profile, tuned.verdict.plan);
  std::vector<double> seconds(options.wins);
  for (double& taken : seconds) taken = testbed.time(run);
  return tuning::median(seconds);
}

}  // namespace far::cli
