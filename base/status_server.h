#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/host_port.h"
#include "base/metrics.h"

namespace far {

/// What a daemon says about itself. Several threads may call at once, and no call may wait long.
class StatusSource {
 public:
  virtual ~StatusSource() = default;
  virtual void collect(Metrics& metrics) = 0;
  /// A reason to restart the daemon.
  virtual std::optional<std::string> why_unhealthy() = 0;
  /// A reason to send it no new work.
  virtual std::optional<std::string> why_unready() = 0;
};

/// Serves /metrics, /healthz and /readyz over HTTP, on threads of its own, while it lives.
class StatusServer {
 public:
  /// `address` is numeric. Logs the one that it bound. Throws Error.
  StatusServer(const HostPort& address, StatusSource& source);
  ~StatusServer();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace far
