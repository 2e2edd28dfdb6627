#include "transport/spinner.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace far::transport {
namespace {

using namespace std::chrono_literals;

/// A yield delays the next look, so a thread that has its core to itself makes few.
constexpr Duration kYieldPeriod = 50us;
constexpr Duration kLongestUnchecked = 200us;
constexpr Duration kCountingPeriod = 1ms;
/// Switches in one period. A worker and a node on one core must differ in this, or both would move.
constexpr std::int64_t kWorkerTolerance = 3;
constexpr std::int64_t kNodeTolerance = 10;
constexpr Duration kLongestStay = 8ms;
/// An eviction batch takes about so many times a worker's default limit.
constexpr int kStandByLimits = 8;
constexpr Duration kLostSlice = 1ms;
constexpr Duration kMostLost = 6ms;
constexpr Duration kShortestRest = 8ms;
constexpr Duration kLongestRest = 256ms;

/// How often this thread has lost its core while it could have run, by a yield or otherwise.
std::int64_t count_switches() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

void move_to_another_core() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(::sched_getcpu(), &others);
  if (::sched_setaffinity(0, sizeof others, &others) == 0) {
    ::sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

}  // namespace

void Spinner::worked(Instant now) {
  until_ = now + limit_;
  if (crowded_) return;
  // A program that preempts a node shows only in the count, so even a busy node looks at that.
  // Just after an answer, it delays nobody.
  const bool check = role_ == Role::node && now - last_yield_ > kLongestUnchecked;
  next_yield_ = check ? now : now + kYieldPeriod;
}

bool Spinner::spin(Instant now) {
  if (!may_spin(now)) return false;
  if (now < next_yield_) return true;
  if (role_ == Role::worker) switches_ = count_switches();
  const Instant after = yield(now);
  const std::int64_t before = std::exchange(switches_, count_switches());
  crowded_ = switches_ > before;
  if (crowded_) shared_core(after, switches_ - before);
  next_yield_ = crowded_ ? after : after + kYieldPeriod;
  return true;
}

bool Spinner::hand_over(Instant now) {
  if (!may_spin(now)) return false;
  next_yield_ = yield(now) + kYieldPeriod;
  return true;
}

bool Spinner::stand_by(Instant now) {
  if (now < resume_ || now >= until_ + (kStandByLimits - 1) * limit_) return false;
  yield(now);
  return true;
}

Instant Spinner::yield(Instant now) {
  ::sched_yield();
  last_yield_ = Clock::now();
  if (last_yield_ - now > kLostSlice) lost_slice(now, last_yield_);
  return last_yield_;
}

// The scheduler leaves two threads that keep yielding on one core, though another is idle.
void Spinner::shared_core(Instant now, std::int64_t times) {
  if (now - counted_since_ > kCountingPeriod) counted_since_ = now, shared_ = 0;
  shared_ += times;
  if (shared_ <= (role_ == Role::worker ? kWorkerTolerance : kNodeTolerance)) return;
  if (now < next_move_) return;
  const bool again = now - next_move_ < 2 * kCountingPeriod;
  stay_ = again ? std::min(2 * stay_, kLongestStay) : kCountingPeriod / 2;
  next_move_ = now + stay_;
  shared_ = 0;
  move_to_another_core();
}

// A yield to a busy program loses a whole time slice, whereas a sleeper preempts it on waking.
// So stop spinning once a quarter of the time goes that way, and for longer if that goes on.
// Eviction batches take less, and requests come again at once after each.
void Spinner::lost_slice(Instant since, Instant now) {
  lost_ = std::max(lost_ - (since - resume_) / 3, Duration{});
  if (lost_ == Duration{}) rest_ = {};
  lost_ += now - since;
  resume_ = now;
  if (lost_ < kMostLost) {
    until_ += now - since;
    return;
  }
  lost_ = kMostLost - kLostSlice;
  rest_ = std::clamp(2 * rest_, kShortestRest, kLongestRest);
  resume_ += rest_;
}

}  // namespace far::transport
