#pragma once

#include <string>

#include "base/error.h"
#include "proto/daemon.grpc.pb.h"

namespace far::cli {

/// fard is not there, or did not answer. It may be restarting.
struct Unreachable : Error {
  using Error::Error;
};

using Api = v1::Daemon::Stub;

/// Calls fard's API, on a new connection each time. Calls throw Error with fard's reason.
class DaemonClient {
 public:
  /// `socket` is fard's main one.
  explicit DaemonClient(std::string socket) : socket_(std::move(socket)) {}

  template <typename Request, typename Reply>
  Reply call(grpc::Status (Api::*method)(grpc::ClientContext*, const Request&, Reply*),
             const Request& request = {}) const {
    grpc::ClientContext context;
    Api api = connect(context);
    Reply reply;
    check((api.*method)(&context, request, &reply));
    return reply;
  }
  const std::string& socket() const { return socket_; }
  v1::HostStatus status() const { return call(&Api::GetStatus); }

 private:
  /// Also sets the call's deadline.
  Api connect(grpc::ClientContext& context) const;
  void check(const grpc::Status& status) const;

  std::string socket_;
};

/// Its name, or its id if it has none.
inline const std::string& title_of(const v1::JobStatus& job) {
  return job.name().empty() ? job.id() : job.name();
}

/// "up", "down", "draining" and so on.
std::string state_of(const v1::MemoryNodeStatus& node);
/// One line on what is at risk, or nothing.
std::string degradation_of(const v1::HostStatus& host);

}  // namespace far::cli
