#pragma once

#include "base/error.h"
#include "cli/tune/testbed.h"
#include "policies/tuning/profile.h"

namespace far::cli {

/// The user's command with its budget, ready for a config.
Testbed::Run plain_run(const RunOptions& options);

Error never_paged(const RunOptions& options);

/// Runs the command once with one generic section, and measures the link unless that is given.
/// Throws Error if the command never pages, and what Testbed::time() throws.
tuning::Profile take_profile(const Testbed& testbed, const RunOptions& options,
                             const std::optional<tuning::LinkCosts>& link = {});

}  // namespace far::cli
