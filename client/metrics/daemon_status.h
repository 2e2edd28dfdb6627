#pragma once

#include <deque>

#include "base/inquiry.h"
#include "base/status_server.h"
#include "client/daemon/snapshot.h"
#include "client/daemon/worker.h"

namespace far {

/// fard's metrics and health, which it asks its workers for. It is healthy while they all answer,
/// and ready while each also reaches a memory node.
class DaemonStatus final : public StatusSource {
 public:
  DaemonStatus(std::deque<Worker>& workers, Bytes host_budget)
      : workers_(workers),
        host_budget_(host_budget),
        snapshots_(workers.size()),
        node_problems_(workers.size()) {}

  void collect(Metrics& metrics) override;
  std::optional<std::string> why_unhealthy() override;
  std::optional<std::string> why_unready() override;

 private:
  using Problem = std::optional<std::string>;

  std::vector<Problem> ask_about_nodes();
  Problem why_incomplete(std::size_t answers) const;

  std::deque<Worker>& workers_;
  Bytes host_budget_;
  std::vector<Inquiry<WorkerSnapshot>> snapshots_;
  std::vector<Inquiry<Problem>> node_problems_;
};

}  // namespace far
