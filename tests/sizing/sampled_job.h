#pragma once

#include <set>

#include "client/pager/jobs/page_sampler.h"

namespace far {

/// Stands for a job with everything local, and for its pager.
class SampledJob {
 public:
  using Traced = shim::TraceEvent::Kind;

  static constexpr std::uint32_t kProcess = 1;
  static constexpr Duration kWait = std::chrono::microseconds(10);

  void fill(PageRange range) { sampler.on_event(kProcess, Traced::zero_filled, range, 0, now); }
  void free(PageRange range) {
    sampler.on_event(kProcess, Traced::unmapped, range, 0, now);
    away.erase(away.lower_bound(range.first), away.lower_bound(range.end));
  }
  void touch(PageNumber page, Duration work, std::uint32_t thread = 1) {
    pass(work);
    if (away.erase(page) == 0) return;
    now += kWait;
    waited += kWait;
    sampler.on_fault({kProcess, page}, thread);
    sampler.on_event(kProcess, Traced::fetched, PageRange::of(page, Pages{1}),
                     std::chrono::nanoseconds(kWait).count(), now);
  }
  void pass(Duration time) {
    now += time;
    if (now < next_batch_ || now < sampler.next_turn()) return;
    next_batch_ = now + std::chrono::milliseconds(3);
    for (const PageSampler::Place& place : sampler.take_turns(now)) {
      away.insert(place.page);
      const bool has_changed = rewrites || left_.insert(place.page).second;
      sampler.on_event(kProcess, Traced::evicted, PageRange::of(place.page, Pages{1}),
                       has_changed ? 1 : 0, now);
    }
  }
  double seconds() const { return std::chrono::duration<double>(now - Instant{}).count(); }

  Instant now;
  PageSampler sampler{now};
  std::set<PageNumber> away;
  Duration waited{};
  /// Each touch writes.
  bool rewrites = false;

 private:
  Instant next_batch_;
  std::set<PageNumber> left_;
};

}  // namespace far
