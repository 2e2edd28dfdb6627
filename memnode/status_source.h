#pragma once

#include "base/shared_query.h"
#include "base/status_server.h"
#include "memnode/offloader.h"

namespace far::memnode {

/// The node's metrics and health. It is healthy while its data servers answer, and ready unless it
/// is draining.
class NodeStatusSource final : public StatusSource {
 public:
  NodeStatusSource(const LeaseTable& leases, const Offloader& offloader, std::string zone)
      : leases_(leases), offloader_(offloader), zone_(std::move(zone)) {}

  void collect(Metrics& metrics) override;
  std::optional<std::string> why_unhealthy() override;
  std::optional<std::string> why_unready() override;

 private:
  std::optional<LeaseTable::Figures> figures();

  const LeaseTable& leases_;
  const Offloader& offloader_;
  std::string zone_;
  SharedQuery<LeaseTable::Figures> query_;
};

}  // namespace far::memnode
