#pragma once

#include <mutex>

#include "client/store/node_store.h"
#include "proto/node.grpc.pb.h"

namespace far::offload {

/// Calls Node.Run, over channels of its own, so that no lease waits behind a run.
class NodeRuns {
 public:
  explicit NodeRuns(std::filesystem::path tls) : tls_(std::move(tls)) {}

  /// Any thread may call it. Throws Error.
  std::string run(const OffloadSite& site, const v1::RunRequest& request, Duration limit);

 private:
  std::shared_ptr<v1::Node::Stub> stub_for(const OffloadSite& site);

  std::filesystem::path tls_;
  std::mutex mutex_;
  /// By address, and by whether it has TLS.
  std::map<std::pair<std::string, bool>, std::shared_ptr<v1::Node::Stub>> stubs_;
  Instant next_line_;
};

}  // namespace far::offload
