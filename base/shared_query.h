#pragma once

#include <future>
#include <mutex>

#include "base/clock.h"

namespace far {

/// A question that is put, again and again, to a thread that may be stuck. While it is unanswered,
/// later askers wait for the same answer, so questions do not pile up. Any thread may call it.
template <typename Answer>
class SharedQuery {
 public:
  /// How long a thread may take before it counts as stuck.
  static constexpr Duration kTimeout = std::chrono::seconds(2);

  /// `put()` returns a std::future of the answer.
  template <typename Put>
  std::shared_future<Answer> ask(Put put) {
    const std::scoped_lock lock(mutex_);
    if (!latest_.valid() || latest_.wait_for(Duration{}) == std::future_status::ready) {
      latest_ = put();
    }
    return latest_;
  }

 private:
  std::mutex mutex_;
  std::shared_future<Answer> latest_;
};

}  // namespace far
