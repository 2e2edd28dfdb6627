#include "client/pager/jobs/trace_log.h"

namespace far {
namespace {

/// About a second of the busiest paging.
constexpr std::size_t kMostEvents = 1U << 17U;

}  // namespace

void TraceLog::add(const shim::TraceEvent& event) {
  if (events_.size() < kMostEvents) {
    events_.push_back(event);
  } else {
    ++lost_;
  }
}

void TraceLog::take(shim::Trace& answer) {
  answer.lost = lost_;
  for (; answer.count < answer.events.size() && !events_.empty(); events_.pop_front()) {
    answer.events[answer.count++] = events_.front();
  }
}

}  // namespace far
