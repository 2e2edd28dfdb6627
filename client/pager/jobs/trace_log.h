#pragma once

#include <deque>

#include "proto/shim_profile.h"

namespace far {

/// What has happened to a profiled job's pages, until its profiler asks. It is not kept across a
/// restart.
class TraceLog {
 public:
  void add(const shim::TraceEvent& event) {
    if (events_.size() < kMostEvents) return events_.push_back(event);
    ++lost_;
  }
  /// Moves the oldest events into `answer`.
  void take(shim::Trace& answer) {
    answer.lost = lost_;
    for (; answer.count < answer.events.size() && !events_.empty(); events_.pop_front()) {
      answer.events[answer.count++] = events_.front();
    }
  }

 private:
  /// About a second of the busiest paging.
  static constexpr std::size_t kMostEvents = 1U << 17U;

  std::deque<shim::TraceEvent> events_;
  std::uint64_t lost_ = 0;
};

}  // namespace far
