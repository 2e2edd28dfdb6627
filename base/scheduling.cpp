#include "base/scheduling.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace far {
namespace {

/// The kernel's sched_attr, which Debian 12's libc lacks.
struct Attributes {
  std::uint32_t size = sizeof(Attributes);
  std::uint32_t policy = SCHED_OTHER;
  /// SCHED_FLAG_RESET_ON_FORK.
  std::uint64_t flags = 1;
  std::int32_t nice = 0;
  std::uint32_t priority = 0;
  std::uint64_t slice_ns = 0;
  std::uint64_t deadline_ns = 0;
  std::uint64_t period_ns = 0;
};

constexpr std::uint64_t kShortSliceNs = 200'000;

}  // namespace

Status set_scheduling(Scheduling scheduling) {
  Attributes attributes{.nice = ::getpriority(PRIO_PROCESS, 0)};
  if (scheduling == Scheduling::prompt) attributes.slice_ns = kShortSliceNs;
  if (scheduling == Scheduling::real_time) attributes = {.policy = SCHED_FIFO, .priority = 1};
  return Status::of_call(::syscall(SYS_sched_setattr, 0, &attributes, 0));
}

bool has_default_policy() {
  return (::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) == SCHED_OTHER;
}

int allowed_cores() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

Duration thread_cpu_time() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace far
