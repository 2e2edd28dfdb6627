#pragma once

#include "client/daemon/workers/conversation.h"
#include "client/daemon/workers/worker_pool.h"
#include "client/offload/node_runs.h"

namespace far::offload {

/// fard's end of proto/shim_offload.h. It must last until the process exits.
class Service {
 public:
  Service(WorkerPool& pool, std::filesystem::path tls) : pool_(pool), runs_(std::move(tls)) {}

  /// Its OffloadRequest is still unread.
  void admit(Caller caller);

 private:
  WorkerPool& pool_;
  NodeRuns runs_;
  ConversationThreads threads_;
};

}  // namespace far::offload
