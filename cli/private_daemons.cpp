#include "cli/private_daemons.h"

#include <array>
#include <climits>
#include <cstdio>

#include "base/error.h"
#include "cli/daemon_supervisor.h"
#include "cli/private_directory.h"

namespace far::cli {

PrivateDaemons::PrivateDaemons(const RunOptions& options, Which which) {
  DaemonPlan plan = DaemonPlan::from(options);
  if (which == Which::nodes) plan.fard_command.clear();
  auto link = process::SocketPair::open();
  supervisor_ = process::fork_child([&] {
    process::detach({link.child.fd().get()}, log_.writer);
    return supervise_daemons(plan, link.child);
  });
  lifeline_ = std::move(link.parent);
}

PrivateDaemons::~PrivateDaemons() {
  lifeline_ = {};
  if (!left_running_) {
    process::wait_for(supervisor_);
    PrivateDirectory::remove_abandoned();
  }
  relay_log();
}

std::string PrivateDaemons::await_socket() const {
  while (process::wait_readable({log().get(), lifeline().get()}) == log().get()) relay_log();
  std::array<char, PATH_MAX> path{};
  auto received = lifeline_.receive(std::as_writable_bytes(std::span(path)));
  if (!received.ok() || received->size == 0) throw Error("the command was not started");
  return {path.data(), received->size};
}

void PrivateDaemons::relay_log() const {
  const std::string text = process::read_available(log());
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace far::cli
