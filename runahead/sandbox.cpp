#include "runahead/sandbox.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "base/capabilities.h"
#include "base/error.h"
#include "base/units.h"

namespace far::runahead {
namespace {

constexpr Bytes kMostMemory = mib(64);

void close_all_but(std::vector<int> kept) {
  std::ranges::sort(kept);
  unsigned next = 0;
  for (const unsigned descriptor : kept) {
    if (descriptor > next) ::close_range(next, descriptor - 1, 0);
    next = descriptor + 1;
  }
  require(Status::of_call(::close_range(next, ~0U, 0)), "close descriptors");
}

void filter_calls() {
  const std::unique_ptr<void, void (*)(void*)> filter(::seccomp_init(SCMP_ACT_KILL_PROCESS),
                                                      ::seccomp_release);
  const auto check = [](int returned) { require(Status{-returned}, "set up a seccomp filter"); };
  for (const int call : {SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(pread64), SCMP_SYS(brk),
                         SCMP_SYS(munmap), SCMP_SYS(clock_gettime), SCMP_SYS(sysinfo),
                         SCMP_SYS(restart_syscall), SCMP_SYS(exit_group)}) {
    check(::seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call, 0, nullptr));
  }
  // Only as malloc calls it, so never for code.
  const std::array<scmp_arg_cmp, 2> for_data{{{2, SCMP_CMP_EQ, PROT_READ | PROT_WRITE, 0},
                                              {3, SCMP_CMP_EQ, MAP_PRIVATE | MAP_ANONYMOUS, 0}}};
  check(::seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, SCMP_SYS(mmap), for_data.size(),
                                 for_data.data()));
  check(::seccomp_load(filter.get()));
}

}  // namespace

void enter_sandbox(std::vector<int> kept) {
  // fard's own score would shield it, though nothing is lost with it.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  close_all_but(std::move(kept));
  const rlimit memory{kMostMemory.count, kMostMemory.count};
  require(Status::of_call(::setrlimit(RLIMIT_DATA, &memory)), "limit memory");
  require(drop_capabilities(~0ULL), "drop capabilities");
  // A core would hold the program's data.
  require(Status::of_call(::prctl(PR_SET_DUMPABLE, 0)), "forbid core dumps");
  filter_calls();
}

}  // namespace far::runahead
