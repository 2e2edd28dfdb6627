#include "cli/control/daemon_client.h"

#include <grpc/support/log.h>
#include <grpcpp/create_channel_posix.h>

#include "base/unix_socket.h"
#include "cli/control/table.h"
#include "cli/installation.h"
#include "proto/daemon.grpc.pb.h"
#include "proto/shim_messages.h"

namespace far::cli {
namespace {

using Stub = v1::Daemon::Stub;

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

template <typename Request, typename Reply>
Reply call(const std::string& socket,
           grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
           const Request& request) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  Stub stub(
      grpc::CreateCustomInsecureChannelFromFd("fard", connect_to_api(socket).release(), arguments));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(kTimeoutSeconds));
  Reply reply;
  const grpc::Status status = (stub.*method)(&context, request, &reply);
  if (status.ok()) return reply;
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    throw Unreachable("fard at {} gave no answer in {} s; is it stopped?", socket, kTimeoutSeconds);
  }
  if (status.error_code() == grpc::UNAVAILABLE) {
    throw Unreachable("fard at {} did not answer ({}); try again", socket, status.error_message());
  }
  throw Error("{}", status.error_message());
}

/// gRPC would refuse it in words that name nothing.
const std::string& checked_name(const std::string& name) {
  if (name.size() <= shim::kLongestName) return name;
  throw Error("a name may be up to {} bytes; far status lists them", shim::kLongestName);
}

}  // namespace

void silence_grpc() {
  gpr_set_log_function([](gpr_log_func_args*) {});
}

v1::HostStatus DaemonClient::status() const {
  return call(socket_, &Stub::GetStatus, v1::GetStatusRequest{});
}

v1::JobStatus DaemonClient::set_budget(const std::string& job, Bytes size) const {
  v1::SetBudgetRequest request;
  request.set_job(checked_name(job));
  request.set_local_bytes(size.count);
  return call(socket_, &Stub::SetBudget, request);
}

v1::JobStatus DaemonClient::recall(const std::string& job) const {
  v1::RecallRequest request;
  request.set_job(checked_name(job));
  return call(socket_, &Stub::Recall, request);
}

void DaemonClient::drain(const std::string& node) const {
  v1::DrainRequest request;
  request.set_node(checked_name(node));
  call(socket_, &Stub::Drain, request);
}

void DaemonClient::undo_drain(const std::string& node) const {
  v1::DrainRequest request;
  request.set_node(checked_name(node));
  call(socket_, &Stub::UndoDrain, request);
}

v1::CoreList DaemonClient::list_cores() const {
  return call(socket_, &Stub::ListCores, v1::ListCoresRequest{});
}

v1::CoreMove DaemonClient::open_core(const v1::CoreRequest& request) const {
  return call(socket_, &Stub::OpenCore, request);
}

v1::CoreChunk DaemonClient::read_core(const v1::CoreRequest& request) const {
  return call(socket_, &Stub::ReadCore, request);
}

void DaemonClient::close_core(const v1::CoreRequest& request) const {
  call(socket_, &Stub::CloseCore, request);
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
