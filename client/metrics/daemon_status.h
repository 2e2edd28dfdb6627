#pragma once

#include <deque>
#include <map>

#include "base/shared_query.h"
#include "base/status_server.h"
#include "client/daemon/admission/pod_names.h"
#include "client/daemon/workers/worker.h"

namespace far {

/// fard's metrics and health, which it asks its workers for. It is healthy while they all answer,
/// and ready while each also has a memory node that can take a page.
class DaemonStatus final : public StatusSource {
 public:
  /// The workers have recovered their state, and do not serve yet.
  DaemonStatus(Workers& workers, const PodNames& pod_names, Bytes host_budget);

  void collect(Metrics& metrics) override;
  std::optional<std::string> why_unhealthy() override;
  std::optional<std::string> why_unready() override;

 private:
  using Problem = std::optional<std::string>;

  std::vector<WorkerSnapshot> take_snapshots();
  std::map<std::size_t, Problem> ask_about_nodes();
  Problem why_incomplete(std::size_t answers) const;

  std::deque<Worker>& workers_;
  /// Tenants show only in the series by job: a user's nodes say nothing of the host's health.
  Workers& with_tenants_;
  const PodNames& pod_names_;
  Bytes host_budget_;
  std::vector<WorkerSnapshot> at_start_;
  std::vector<SharedQuery<WorkerSnapshot>> snapshots_;
  std::vector<SharedQuery<Problem>> node_problems_;
};

}  // namespace far
