#pragma once

#include <string>

#include "base/error.h"
#include "base/units.h"
#include "proto/daemon.pb.h"

namespace far::cli {

/// fard is not there, or did not answer. It may be restarting.
struct Unreachable : Error {
  using Error::Error;
};

/// gRPC would write lines of its own to standard error.
void silence_grpc();

/// Calls fard's API, on a new connection each time. Calls throw Error with fard's reason.
class DaemonClient {
 public:
  /// `socket` is fard's main one.
  explicit DaemonClient(std::string socket) : socket_(std::move(socket)) {}

  v1::HostStatus status() const;
  v1::JobStatus set_budget(const std::string& job, Bytes size) const;
  v1::JobStatus recall(const std::string& job) const;
  void drain(const std::string& node) const;
  void undo_drain(const std::string& node) const;
  v1::CoreList list_cores() const;
  v1::CoreMove open_core(const v1::CoreRequest& request) const;
  v1::CoreChunk read_core(const v1::CoreRequest& request) const;
  void close_core(const v1::CoreRequest& request) const;

 private:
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
