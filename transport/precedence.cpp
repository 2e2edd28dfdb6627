#include "transport/precedence.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace far::transport {
namespace {

using namespace std::chrono_literals;

constexpr Duration kReviewPeriod = 1ms;
/// So the others on its core wait for about four times this, and one round of its loop, at most.
constexpr Duration kMostCredit = 2ms;

/// The threads of this daemon that want precedence.
std::atomic<int> claimants = 0;

}  // namespace

void Precedence::review(bool is_wanted, Instant now) {
  next_review_ = now + kReviewPeriod;
  const Duration passed = now - std::exchange(reviewed_at_, now);
  credit_ += std::min(passed * 3 / 4, passed * 3 / 8 * cores_ / std::max(claimants.load(), 1));
  const Duration used = thread_cpu_time();
  const Duration spent = used - std::exchange(used_then_, used);
  credit_ = std::min(credit_ - (current_ == Scheduling::real_time ? spent : 0ms), kMostCredit);
  if (std::exchange(is_wanted_, is_wanted) != is_wanted) claimants += is_wanted ? 1 : -1;

  Scheduling next = is_wanted ? Scheduling::prompt : Scheduling::ordinary;
  if (is_wanted && may_raise_ && credit_ > Duration{}) next = Scheduling::real_time;
  if (next == current_ || !may_change_) return;
  if (set_scheduling(next).ok()) {
    current_ = next;
  } else {
    (next == Scheduling::real_time ? may_raise_ : may_change_) = false;
  }
}

}  // namespace far::transport
