#include "transport/precedence.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>

#include "base/error.h"
#include "tests/support/catch.h"
#include "tests/transport/rig.h"

namespace far::transport::test {
namespace {

using namespace std::chrono_literals;

bool is_real_time() { return (::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) == SCHED_FIFO; }

/// On a thread of its own, so that the test's keeps its policy.
template <typename Action>
auto on_a_thread(Action action) {
  return std::async(std::launch::async, action).get();
}

/// The share of the time for which a thread that never sleeps runs at real-time priority.
double greedy_share(Instant start) {
  Precedence precedence;
  Duration raised{};
  Duration used = thread_cpu_time();
  while (Clock::now() < start + 400ms) {
    precedence.follow(true, Clock::now());
    const Duration before = std::exchange(used, thread_cpu_time());
    if (is_real_time()) raised += used - before;
  }
  const double share = raised / std::chrono::duration<double>(Clock::now() - start);
  precedence.follow(false, Clock::now());
  return is_real_time() ? 1 : share;
}

bool may_be_real_time() {
  const bool may = on_a_thread([] { return set_scheduling(Scheduling::real_time).ok(); });
  if (!may) WARN("skipped: this user may not have real-time priority");
  return may;
}

}  // namespace

TEST_CASE("however much work a thread has, it is real-time for only part of the time") {
  if (!may_be_real_time()) return;
  const double share = on_a_thread([] { return greedy_share(Clock::now()); });
  CHECK(share > 0);
  CHECK(share < 0.8);
}

TEST_CASE("threads that share one core leave most of it to others") {
  if (!may_be_real_time()) return;
  const double share = on_a_thread([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ::sched_setaffinity(0, sizeof one, &one);
    const Instant start = Clock::now();
    std::future<double> other = std::async(std::launch::async, greedy_share, start);
    return greedy_share(start) + other.get();
  });
  CHECK(share > 0);
  CHECK(share < 0.45);
}

TEST_CASE("a thread that may not be real-time goes on as it is") {
  CHECK(error_in_child([] {
          const rlimit none{};
          require(Status::of_call(::setrlimit(RLIMIT_RTPRIO, &none)), "lower the limit");
          if (::getuid() == 0) require(Status::of_call(::setuid(65534)), "give up root");
          throw Error("its share is {}", greedy_share(Clock::now()));
        }) == "its share is 0");
}

TEST_CASE("a policy that an operator chose is kept") {
  CHECK(on_a_thread([] {
          const sched_param none{};
          ::sched_setscheduler(0, SCHED_BATCH, &none);
          Precedence precedence;
          precedence.follow(true, Clock::now());
          return ::sched_getscheduler(0);
        }) == SCHED_BATCH);
}

}  // namespace far::transport::test
