#pragma once

#include "cli/control/daemon_client.h"
#include "cli/control_options.h"

/// Finds the private daemons that `far run` starts, as well as the host's.
namespace far::cli {

/// The sockets that answer, the host's first. With --socket or FAR_SOCKET, a private daemon is
/// among them only if it stands in for that one. If none answers, it is the one that was sought.
std::vector<std::string> find_daemons(const ControlOptions& options);
/// The jobs and nodes of them all.
v1::HostStatus status_of_all(const ControlOptions& options);
/// The one that has `options.job`, or else the first.
DaemonClient daemon_of_job(const ControlOptions& options);

}  // namespace far::cli
