#include "base/systemd_notifier.h"

#include <systemd/sd-daemon.h>

#include <condition_variable>
#include <mutex>

#include "base/log.h"

namespace far {
namespace {

void feed(const std::stop_token& stop, StatusSource& source, Duration period) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!stop.stop_requested()) {
    if (const auto problem = source.why_unhealthy()) {
      log::error("not feeding the watchdog: {}", *problem);
    } else {
      ::sd_notify(0, "WATCHDOG=1");
    }
    never.wait_for(lock, stop, period, [] { return false; });
  }
}

}  // namespace

SystemdNotifier::SystemdNotifier(StatusSource& source) {
  constexpr int kFeedsForEachLimit = 4;
  ::sd_notify(0, "READY=1");
  std::uint64_t limit_us = 0;
  if (::sd_watchdog_enabled(0, &limit_us) <= 0) return;
  feeder_ = std::jthread(feed, std::ref(source),
                         std::chrono::microseconds(limit_us / kFeedsForEachLimit));
}

void SystemdNotifier::announce_stopping() { ::sd_notify(0, "STOPPING=1"); }

}  // namespace far
