#pragma once

#include <thread>

#include "base/status_server.h"

namespace far {

/// A daemon's side of systemd's Type=notify. Without a service manager it does nothing.
class SystemdNotifier {
 public:
  /// Says that the daemon is ready, and then feeds the watchdog whenever `source` is healthy.
  explicit SystemdNotifier(StatusSource& source);

  static void announce_stopping();

 private:
  std::jthread feeder_;
};

}  // namespace far
