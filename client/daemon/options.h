#pragma once

#include <string>

#include "base/host_port.h"
#include "base/log.h"
#include "client/daemon/user_rules.h"
#include "client/daemon/worker.h"

namespace far {

struct DaemonOptions {
  /// Exits, after explaining, if the flags are wrong.
  DaemonOptions(int argc, const char* const* argv);

  std::string socket = shim::kDefaultSocket;
  std::string state_dir = "/run/far/state";
  std::optional<HostPort> metrics;
  Bytes host_local;
  /// Zero leaves idle pages where they are.
  double idle_stall_share = 0;
  bool no_fairness = false;
  UserRules users;
  Limits user_limits;
  Limits host_limits;
  int tenant_workers = 16;
  int workers = 1;
  int ready_fd = -1;
  log::Level log_level = log::Level::info;
  WorkerOptions worker;
};

}  // namespace far
