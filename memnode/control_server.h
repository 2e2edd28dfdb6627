#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "base/host_port.h"
#include "memnode/offloader.h"
#include "memnode/region_table.h"

namespace far::memnode {

/// What the node tells each host about itself.
struct NodeFacts {
  std::string zone;
  std::string pool;
  bool file_backed = false;
  std::chrono::seconds lease{};
  /// Empty where pages use the address of the control plane.
  std::string data_address;
  std::uint16_t tcp_port = 0;
};

/// Serves Node and Regions over gRPC, with the health and reflection services, while it lives.
class ControlServer {
 public:
  /// With a folder in `tls`, it admits only the hosts of that authority, and follows changes to the
  /// files. Throws Error if it cannot listen.
  ControlServer(const HostPort& address, const std::filesystem::path& tls, const NodeFacts& facts,
                LeaseTable& leases, RegionTable& regions, Offloader& offloader);
  ~ControlServer();

  std::uint16_t port() const;
  /// Health checks answer NOT_SERVING from now on; the Node service goes on.
  void report_draining();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace far::memnode
