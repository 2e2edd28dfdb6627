#pragma once

#include "cli/tune/testbed.h"
#include "cli/tune_options.h"
#include "policies/tuning/trials.h"

/// Timing the user's command with plans. Both calls throw what Testbed::time() throws.
namespace far::cli {

struct Tuned {
  tuning::Profile profile;
  tuning::Verdict verdict;
};

/// Lists the profile, and tries the plans that follow from it.
Tuned run_rounds(const TuneOptions& options, const Testbed& testbed, tuning::Profile profile,
                 bool must_page = true);

/// The median of new runs with the plan that was kept. The runs that chose it flatter it.
double time_again(const TuneOptions& options, const Testbed& testbed, const Tuned& tuned);

}  // namespace far::cli
