#pragma once

#include <optional>
#include <string>

#include "cli/run_options.h"
#include "proto/shim_messages.h"

/// A user who may not start a private fard can still bring nodes, for the host's fard to use.
namespace far::cli {

/// The socket of the host's fard, if it is to serve this job on the user's own nodes. Throws Error
/// if the job asks for what only a private fard can do.
std::optional<std::string> find_host_for_own_nodes(const RunOptions& options);

/// `started` lists the nodes that keep pages in --spill-dir, with commas between. Throws Error.
void name_own_nodes(shim::Hello& hello, const RunOptions& options, std::string started);

}  // namespace far::cli
