#include "cli/control/daemon_client.h"

#include <grpcpp/create_channel_posix.h>

#include "base/unix_socket.h"
#include "cli/control/table.h"
#include "cli/installation.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

/// Longer than fard waits for a worker, so that its own explanation arrives.
constexpr int kTimeoutSeconds = 8;

Fd connect_to_api(const std::string& socket) {
  Result<UnixSocket> connection = UnixSocket::connect(socket + std::string(shim::kApiSuffix),
                                                      kTimeoutSeconds, UnixSocket::Type::stream);
  if (connection.ok()) return require(connection->fd().duplicate(), "connect to fard");
  const Status failure = connection.status();
  require_access(failure, socket);
  throw Unreachable(
      "no fard answers at {} ({}); start it (systemctl start fard), or name its socket with "
      "--socket or FAR_SOCKET",
      socket, describe(failure));
}

}  // namespace

Api DaemonClient::connect(grpc::ClientContext& context) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  const int connection = connect_to_api(socket_).release();
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(kTimeoutSeconds));
  return Api(grpc::CreateCustomInsecureChannelFromFd("fard", connection, arguments));
}

void DaemonClient::check(const grpc::Status& status) const {
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    throw Unreachable("fard at {} gave no answer in {} s; is it stopped?", socket_,
                      kTimeoutSeconds);
  }
  if (status.error_code() == grpc::UNAVAILABLE) {
    throw Unreachable("fard at {} did not answer ({}); try again", socket_, status.error_message());
  }
  if (!status.ok()) throw Error("{}", status.error_message());
}

std::string state_of(const v1::MemoryNodeStatus& node) {
  using Node = v1::MemoryNodeStatus;
  if (node.health() == Node::CONNECTING) return "connecting";
  if (node.health() == Node::SUSPECT) return "suspect";
  if (node.health() != Node::UP) return "down";
  if (node.drain() == Node::MOVING) return "draining";
  if (node.drain() == Node::DONE) return "drained";
  return node.drain() == Node::REFUSED ? "drain-stuck" : "up";
}

std::string degradation_of(const v1::HostStatus& host) {
  if (!host.degraded()) return {};
  return fmt::format("degraded: {} has too few copies or zones, and {} has none within reach",
                     size_text(host.pages_short_of_replicas() * kPageSize),
                     size_text(host.unreachable_pages() * kPageSize));
}

}  // namespace far::cli
