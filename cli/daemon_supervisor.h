#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/unix_socket.h"
#include "cli/run_options.h"

namespace far::cli {

/// The private daemons to start.
struct DaemonPlan {
  /// Each lacks the flags that only the supervisor can know. With no fard, only nodes start.
  std::vector<std::string> fard_command;
  std::vector<std::string> node_command;
  int nodes = 0;
  /// Empty where the nodes keep pages in RAM.
  std::filesystem::path spill_dir;
  /// Where `far run` would have looked for the host's fard.
  std::filesystem::path host_socket;

  static DaemonPlan from(const RunOptions& options);
};

/// The supervisor process. Starts the daemons, sends the path of fard's socket over `lifeline`,
/// restarts fard if it is killed, and removes everything once `lifeline` closes. Returns an exit
/// status.
int supervise_daemons(const DaemonPlan& plan, const UnixSocket& lifeline);

}  // namespace far::cli
