#pragma once

#include "cli/run_options.h"

namespace far::cli {

/// As with env and timeout, these tell far's own failures from the command's.
inline constexpr int kOwnFailureStatus = 125;
inline constexpr int kCannotExecuteStatus = 126;
inline constexpr int kNotFoundStatus = 127;

/// `far run`. Ends this process as the command ended. Returns an exit status, or throws Error, only
/// if the command could not be run.
int run(const RunOptions& options);

}  // namespace far::cli
