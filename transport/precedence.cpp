#include "transport/precedence.h"

#include <algorithm>
#include <ctime>
#include <utility>

namespace far::transport {
namespace {

using namespace std::chrono_literals;

constexpr Duration kReviewPeriod = 1ms;
/// So the others on its core wait for about four times this at most.
constexpr Duration kMostCredit = 2ms;

Duration cpu_time_of_thread() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace

void Precedence::review(bool is_wanted, Instant now) {
  next_review_ = now + kReviewPeriod;
  const Duration used = cpu_time_of_thread();
  const Duration spent = used - std::exchange(used_then_, used);
  const bool was_raised = current_ == Scheduling::real_time;
  credit_ += (now - std::exchange(reviewed_at_, now)) * 3 / 4 - (was_raised ? spent : Duration{});
  credit_ = std::min(credit_, kMostCredit);

  Scheduling next = is_wanted ? Scheduling::prompt : Scheduling::ordinary;
  if (is_wanted && may_raise_ && credit_ > Duration{} && !getenv("NORT"))
    next = Scheduling::real_time;
  if (next == current_ || !may_change_) return;
  if (set_scheduling(next).ok()) {
    current_ = next;
  } else {
    (next == Scheduling::real_time ? may_raise_ : may_change_) = false;
  }
}

}  // namespace far::transport
