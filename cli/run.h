#pragma once

#include "cli/private_daemons.h"
#include "cli/run_options.h"
#include "proto/shim_messages.h"

namespace far::cli {

/// `far run`. Ends this process as the command ended. Returns an exit status, or throws Error, only
/// if the command could not be run.
int run(const RunOptions& options);

/// Returns the socket of the fard that is to serve the job. Starts `daemons` if it needs any, and
/// names in `hello` the nodes that it brings to the host's fard. Throws Error.
std::string find_daemon(const RunOptions& options, shim::Hello& hello,
                        std::optional<PrivateDaemons>& daemons);

}  // namespace far::cli
