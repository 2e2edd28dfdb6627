#include "cli/own_nodes.h"

#include <filesystem>

#include "base/error.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/userfault.h"
#include "cli/installation.h"
#include "cli/job_connection.h"

namespace far::cli {

std::optional<std::string> find_host_for_own_nodes(const RunOptions& options) {
  if ((options.memnodes.empty() && options.spill_dir.empty()) || Userfault::probe().ok()) return {};
  const std::string socket = options.socket_or_default();
  const Status connected = JobConnection::connect(socket).status();
  require_access_to_run(connected, socket);
  if (!connected.ok()) return {};
  if (options.transport == "rdma" || !options.tls.empty() || !options.pools.empty()) {
    throw Error("--transport rdma, --tls and --pool need a private fard, and that needs root");
  }
  if (options.outage_limit_s > 0) log::warning("the fard at {} has its own --outage-limit", socket);
  return std::filesystem::absolute(socket);
}

void name_own_nodes(shim::Hello& hello, const RunOptions& options, std::string started) {
  // fard looks up no name for a user.
  for (const std::string& node : options.memnodes) {
    started += (started.empty() ? "" : ",") + HostPort::parse(node).resolved().text();
  }
  if (!hello.own_nodes.assign(started)) {
    throw Error("--memnode: the addresses may take up to {} bytes", shim::kLongestNodeList);
  }
  hello.own_replicas = static_cast<std::uint16_t>(options.replicas);
  hello.own_encryption = static_cast<std::uint16_t>(options.encryption);
}

}  // namespace far::cli
