#include "cli/control/daemon_search.h"

#include <strings.h>

#include "base/unix_socket.h"
#include "cli/private_directory.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

Status knock(const std::string& socket) {
  return UnixSocket::connect(socket + std::string(shim::kApiSuffix), 1, UnixSocket::Type::stream)
      .status();
}

bool is_absent(Status status) { return status.code == ENOENT || status.code == ECONNREFUSED; }

void add(v1::HostStatus& all, const v1::HostStatus& one) {
  all.mutable_jobs()->MergeFrom(one.jobs());
  all.mutable_nodes()->MergeFrom(one.nodes());
  all.set_degraded(all.degraded() || one.degraded());
  all.set_pages_short_of_replicas(all.pages_short_of_replicas() + one.pages_short_of_replicas());
  all.set_unreachable_pages(all.unreachable_pages() + one.unreachable_pages());
  if (all.why_no_room().empty()) all.set_why_no_room(one.why_no_room());
}

}  // namespace

std::vector<std::string> find_daemons(const ControlOptions& options) {
  const std::string sought = options.socket_or_default();
  std::vector<std::string> found;
  if (!is_absent(knock(sought))) found.push_back(sought);
  if (!found.empty() && !options.socket.empty()) return found;

  bool met_anothers = false;
  for (const PrivateDirectory::Listing& daemon : PrivateDirectory::list()) {
    if (!options.socket.empty() && daemon.stands_in_for != std::filesystem::absolute(sought)) {
      continue;
    }
    // Anyone can make such a directory, so only this user's own are believed.
    met_anothers = met_anothers || !daemon.is_ours;
    if (daemon.is_ours && knock(daemon.socket).ok()) found.push_back(daemon.socket);
  }
  if (found.empty() && met_anothers && ::geteuid() != 0) {
    throw Error("you may not open the private fard that far run has started here; use sudo");
  }
  if (found.empty()) found.push_back(sought);
  return found;
}

v1::HostStatus status_of_all(const ControlOptions& options) {
  const std::vector<std::string> sockets = find_daemons(options);
  v1::HostStatus all = DaemonClient(sockets.front()).status();
  for (const std::string& socket : std::span(sockets).subspan(1)) {
    try {
      add(all, DaemonClient(socket).status());
    } catch (const Unreachable&) {
      // Unless its job has just ended, the rest would pass for the whole.
      if (!is_absent(knock(socket))) throw;
    }
  }
  return all;
}

DaemonClient daemon_of_job(const ControlOptions& options) {
  const auto is_wanted = [&](const v1::JobStatus& job) {
    return job.name() == options.job || ::strcasecmp(job.id().c_str(), options.job.c_str()) == 0;
  };
  const std::vector<std::string> sockets = find_daemons(options);
  std::vector<std::string> with_job;
  std::ranges::copy_if(sockets, std::back_inserter(with_job), [&](const std::string& socket) {
    return sockets.size() == 1 ||
           std::ranges::any_of(DaemonClient(socket).status().jobs(), is_wanted);
  });
  if (with_job.size() > 1) {
    throw Error(R"({} daemons have a job "{}"; give its id, from far status)", with_job.size(),
                options.job);
  }
  return DaemonClient(with_job.empty() ? sockets.front() : with_job.front());
}

}  // namespace far::cli
