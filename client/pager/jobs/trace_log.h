#pragma once

#include <deque>

#include "proto/shim_profile.h"

namespace far {

/// What has happened to a profiled job's pages, until its profiler asks. It is not kept across a
/// restart.
class TraceLog {
 public:
  void add(const shim::TraceEvent& event);
  /// Moves the oldest events into `answer`.
  void take(shim::Trace& answer);

 private:
  std::deque<shim::TraceEvent> events_;
  std::uint64_t lost_ = 0;
};

}  // namespace far
