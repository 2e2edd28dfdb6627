#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

namespace far {

/// Carries messages from any thread to one that polls or sleeps on descriptors.
template <typename Message>
class Mailbox {
 public:
  void post(Message message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(message));
    if (!filled_.exchange(true, std::memory_order_relaxed)) ::eventfd_write(bell_.get(), 1);
  }

  bool has_messages() const { return filled_.load(std::memory_order_relaxed); }

  std::vector<Message> take() {
    const std::scoped_lock lock(mutex_);
    eventfd_t rings = 0;
    if (filled_.exchange(false, std::memory_order_relaxed)) ::eventfd_read(bell_.get(), &rings);
    return std::exchange(messages_, {});
  }

  /// Readable while there are messages.
  int descriptor() const { return bell_.get(); }

 private:
  Fd bell_ = require(Fd::of_call(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), "make an eventfd");
  std::mutex mutex_;
  std::vector<Message> messages_;
  std::atomic<bool> filled_ = false;
};

/// Sleeps until one of `descriptors` is readable, a signal arrives, or `deadline`.
inline void sleep_on(std::span<const int> descriptors, Instant deadline) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(
      std::clamp<Duration>(deadline - Clock::now(), {}, std::chrono::hours(1)));
  ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
}

}  // namespace far
