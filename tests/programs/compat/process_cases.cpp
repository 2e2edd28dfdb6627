#include <grp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "process";
constexpr std::size_t kSize = 2 * kMiB;

void check_paging_goes_on(Memory region, Where where = Where::current()) {
  in_child([&] {
    check(region, kFirst, where);
    check_still_pages(region, kThird, where);
  });
  check(region, kFirst, where);
  check_still_pages(map_far(kLarge), kSecond, where);
  check_budget({}, where);
}

CASE_BOTH_WAYS(closing_every_descriptor_is_harmless) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT((calls.raw ? syscall(SYS_close_range, 3, ~0U, 0) : close_range(3, ~0U, 0)) == 0);
  check_paging_goes_on(region);
}

CASE(descriptors_that_the_program_reuses_are_left_alone) {
  const Memory region = remote_region(kSize, kFirst);
  const int file = open_scratch_file();
  EXPECT(file == 3);
  for (int number = 4; number < 1000; ++number) EXPECT(dup2(file, number) == number);
  const auto check_descriptors = [] {
    for (int number = 3; number < 1000; ++number) EXPECT(lseek(number, 0, SEEK_END) == 0);
  };
  check_paging_goes_on(region);
  in_child(check_descriptors);
  check_descriptors();
}

void expect_end_of_file(int reader) {
  pollfd event{.fd = reader, .events = POLLIN};
  char ignored = 0;
  EXPECT(poll(&event, 1, 10'000) == 1 && read(reader, &ignored, 1) == 0);
}

CASE(pipe_reaches_end_of_file) {
  // The pipe is older than the shim's thread in the child, and here too if the shim attaches late.
  std::array<int, 2> ends{};
  EXPECT(pipe(ends.data()) == 0);
  const Memory region = remote_region(kSize, kFirst);
  const Gate seen;
  const pid_t child = start_child([&] {
    check_still_pages(region, kSecond);
    close(ends[1]);
    seen.wait();
  });
  close(ends[1]);
  expect_end_of_file(ends[0]);
  seen.open();
  expect_success(child);
  check(region, kFirst);
}

CASE(there_are_no_children_to_wait_for) {
  check(remote_region(kSize, kFirst), kFirst);
  EXPECT(waitpid(-1, nullptr, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

CASE(signal_handlers_touch_far_memory_from_a_far_stack) {
  static const Memory region = remote_region(kLarge, kFirst);
  static std::atomic<std::size_t> handled;
  const Memory stack = remote_region(kMiB, kSecond);
  const stack_t alternate{.ss_sp = stack.data(), .ss_size = stack.size()};
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  action.sa_handler = [](int) {
    const std::size_t at = handled++ * 37 * kPage % kLarge;
    check(region.subspan(at, kPage), kFirst.from(at));
  };
  const itimerval often{{.tv_usec = 2000}, {.tv_usec = 2000}};
  EXPECT(sigaltstack(&alternate, nullptr) == 0 && sigaction(SIGALRM, &action, nullptr) == 0);
  EXPECT(setitimer(ITIMER_REAL, &often, nullptr) == 0);
  // The signals interrupt faults, allocation, mapping and forks.
  while (handled < 150) {
    std::vector<std::byte> block(kSize);
    fill(block, kThird);
    press();
    in_child([&] { check(Memory(block).first(kPage), kThird); });
    check(block, kThird);
    EXPECT(kLibc.unmap(map_far(kSize)) == 0);
  }
}

void expect_signals_wait_for_this_thread() {
  sigset_t all;
  sigfillset(&all);
  EXPECT(pthread_sigmask(SIG_BLOCK, &all, nullptr) == 0);
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (number == SIGKILL || number == SIGSTOP || sigismember(&all, number) != 1) continue;
    EXPECT(kill(getpid(), number) == 0);
    // Long enough for a thread that accepts the signal to take it.
    usleep(1000);
    const timespec now{};
    EXPECT(sigtimedwait(&all, nullptr, &now) == number);
  }
}

CASE(no_signal_goes_to_the_shims_thread) {
  const Memory region = remote_region(kSize, kFirst);
  in_child(expect_signals_wait_for_this_thread);
  expect_signals_wait_for_this_thread();
  check(region, kFirst);
}

CASE(signal_mask_and_handlers_are_untouched) {
  const auto expect_defaults = [] {
    sigset_t blocked;
    EXPECT(pthread_sigmask(SIG_BLOCK, nullptr, &blocked) == 0 && sigisemptyset(&blocked) == 1);
    for (const int number : {SIGSEGV, SIGBUS, SIGCHLD, SIGUSR1, SIGUSR2, SIGTERM}) {
      EXPECT(std::signal(number, SIG_DFL) == SIG_DFL);
    }
  };
  check(remote_region(kSize, kFirst), kFirst);
  in_child(expect_defaults);
  expect_defaults();
}

CASE(process_ends_with_its_last_thread_after_main_exits) {
  static const Memory region = remote_region(kSize, kFirst);
  // Exit handlers must still run, with the program's descriptors and its far memory.
  std::atexit([] {
    check(region, kSecond);
    announce_pass();
  });
  std::thread([main = pthread_self()] {
    EXPECT(pthread_join(main, nullptr) == 0);
    check(region, kFirst);
    fill(region, kSecond);
    push_out(region);
  }).detach();
  pthread_exit(nullptr);
}

CASE(process_ends_when_its_only_thread_exits) {
  const Memory region = remote_region(kSize, kFirst);
  // Unwinding must not reach the frames of this case, so the child is forked from a new thread.
  std::thread([&] {
    in_child([&] {
      check(region, kFirst);
      pthread_exit(nullptr);
    });
  }).join();
  announce_pass();
  pthread_exit(nullptr);
}

/// Sleeps with bytes on its stack while another thread evicts that stack, and then forks from it.
CASE(thread_runs_and_forks_on_a_heap_stack) {
  static const Gate asleep;
  static const Gate evicted;
  const Memory stack{static_cast<std::byte*>(std::aligned_alloc(kPage, kSize)), kSize};
  const auto body = [](void*) -> void* {
    std::array<std::byte, kMiB> local;
    fill(local, kFirst);
    asleep.open();
    evicted.wait();
    in_child([&] { check(local, kFirst); });
    press();
    check(local, kFirst);
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  pthread_attr_init(&attributes);
  EXPECT(pthread_attr_setstack(&attributes, stack.data(), stack.size()) == 0);
  EXPECT(pthread_create(&thread, &attributes, body, nullptr) == 0);
  asleep.wait();
  // The thread's record, at the top, stays.
  evict(stack.first(kSize - 2 * kPage));
  evicted.open();
  EXPECT(pthread_join(thread, nullptr) == 0);
}

CASE(coroutine_resumes_on_a_remote_stack) {
  static ucontext_t caller;
  static ucontext_t coroutine;
  static bool finished = false;
  std::vector<std::byte> stack(kSize);
  EXPECT(getcontext(&coroutine) == 0);
  coroutine.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  coroutine.uc_link = &caller;
  void (*const body)() = [] {
    std::array<std::byte, kMiB> local;
    fill(local, kFirst);
    swapcontext(&coroutine, &caller);
    check_still_pages(map_far(kSize), kSecond);
    check(local, kFirst);
    finished = true;
  };
  makecontext(&coroutine, body, 0);
  swapcontext(&caller, &coroutine);
  push_out(stack);
  swapcontext(&caller, &coroutine);
  EXPECT(finished);
}

CASE(paging_goes_on_after_setuid) {
  constexpr uid_t kNobody = 65534;
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0);
  check_paging_goes_on(region);
}

CASE(errno_survives_faults_allocation_and_fork) {
  const auto keeps_errno = [](auto action) {
    errno = EDOM;
    action();
    return errno == EDOM;
  };
  Memory region;
  EXPECT(keeps_errno([&] { region = map_far(kLarge); }));
  fill(region, kFirst);
  push_out(region);
  EXPECT(keeps_errno([&] { check(region, kFirst); }));
  for (const std::size_t size : {std::size_t{1}, kPage, kLarge}) {
    EXPECT(keeps_errno([&] { std::free(std::realloc(std::calloc(1, size), 2 * size)); }));
  }
  EXPECT(keeps_errno([&] { kLibc.advise(region, MADV_FREE); }));
  EXPECT(keeps_errno([&] { kLibc.advise(region, MADV_DONTFORK); }));
  EXPECT(keeps_errno([&] { region = kLibc.remap(region, 2 * kLarge, MREMAP_MAYMOVE); }));
  EXPECT(keeps_errno([&] { kLibc.unmap(region); }));
  EXPECT(keeps_errno([] { in_child([] { EXPECT(errno == EDOM); }); }));
}

/// Starts a child that holds as much of the budget as it can, and never stops faulting.
pid_t start_busy_child(Memory region) {
  const Gate busy;
  const pid_t child = start_child([&] {
    press();
    busy.open();
    for (;;) {
      check(region, kFirst);
      press();
    }
  });
  busy.wait();
  return child;
}

CASE(stopped_child_never_stalls_its_parent) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory large = map_far(kLarge / 2);
  const pid_t child = start_busy_child(region);
  for (std::uint64_t round = 1; round <= 3; ++round) {
    int status = 0;
    EXPECT(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    EXPECT(WIFSTOPPED(status));
    check_still_pages(large, {round});
    EXPECT(kill(child, SIGCONT) == 0);
    usleep(20'000);
  }
  EXPECT(kill(child, SIGKILL) == 0 && wait_for(child) == SIGKILL);
  check(region, kFirst);
}

CASE(killed_children_never_stall_their_parent) {
  const Memory region = remote_region(kSize, kFirst);
  for (useconds_t round = 0; round < 12; ++round) {
    // The early kills land while the child is still introducing itself to the daemon.
    const pid_t child = round < 9 ? start_child(pause) : start_busy_child(region);
    usleep(round * round * 20);
    EXPECT(kill(child, SIGKILL) == 0 && wait_for(child) == SIGKILL);
  }
  check_paging_goes_on(region);
}

}  // namespace
}  // namespace far::compat
