#pragma once

#include "base/inquiry.h"
#include "base/status_server.h"
#include "memnode/leases.h"

namespace far::memnode {

/// The node's metrics and health. It is healthy while its data servers answer, and ready unless it
/// is draining.
class NodeStatus final : public StatusSource {
 public:
  NodeStatus(const Leases& leases, std::string zone) : leases_(leases), zone_(std::move(zone)) {}

  void collect(Metrics& metrics) override;
  std::optional<std::string> why_unhealthy() override;
  std::optional<std::string> why_unready() override;

 private:
  std::optional<Leases::Figures> figures();

  const Leases& leases_;
  std::string zone_;
  Inquiry<Leases::Figures> inquiry_;
};

}  // namespace far::memnode
