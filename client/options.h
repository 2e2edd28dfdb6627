#pragma once

#include <string>

#include "base/host_port.h"
#include "base/log.h"
#include "client/daemon/workers/worker_pool.h"

namespace far {

struct DaemonOptions : PoolOptions {
  /// Exits, after explaining, if the flags are wrong.
  DaemonOptions(int argc, const char* const* argv);

  std::string socket = shim::kDefaultSocket;
  std::string share_key;
  std::optional<HostPort> metrics;
  int ready_fd = -1;
  bool pod_socket = false;
  bool runahead = true;
  log::Level log_level = log::Level::info;
};

}  // namespace far
