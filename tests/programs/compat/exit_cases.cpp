// As a thread ends, the kernel writes words in its memory, and waits for no page to do so.

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

#include <csignal>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "exit";
constexpr std::size_t kSize = 3 * kMiB;

/// Sends all of `region` away that may leave, which is all but the pages around `word`.
void evict_around(Memory region, const void* word) {
  const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(word) - region.data());
  evict(region.first(offset - 2 * kPage));
  if (offset + 3 * kPage < region.size()) evict(region.subspan(offset + 2 * kPage));
  for (int round = 0; round < 4; ++round) press();
}

pthread_mutex_t* make_robust_mutex(std::byte* place, int sharing = PTHREAD_PROCESS_PRIVATE) {
  auto* mutex = reinterpret_cast<pthread_mutex_t*>(place);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_setpshared(&attributes, sharing);
  EXPECT(pthread_mutex_init(mutex, &attributes) == 0);
  return mutex;
}

void abandon(Memory region, pthread_mutex_t* mutex) {
  std::jthread([&] {
    EXPECT(pthread_mutex_lock(mutex) == 0);
    evict_around(region, mutex);
  }).join();
  EXPECT(pthread_mutex_trylock(mutex) == EOWNERDEAD);
  EXPECT(pthread_mutex_consistent(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
}

CASE(a_robust_mutex_is_marked_when_its_owner_ends) {
  const Memory region = map_far(kSize);
  fill(region, kFirst);
  // It spans two pages.
  const std::size_t offset = kMiB - 16;
  abandon(region, make_robust_mutex(&region[offset]));
  in_child([&] { abandon(region, reinterpret_cast<pthread_mutex_t*>(&region[offset])); });
  const Memory moved =
      kLibc.remap(region, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_far(kSize).data());
  abandon(moved, reinterpret_cast<pthread_mutex_t*>(&moved[offset]));
  check_still_pages(kLibc.map(moved.data(), kSize, kReadWrite, kAnonymous | MAP_FIXED), kSecond);
}

CASE(a_killed_process_frees_a_shared_mutex_that_lies_behind_a_far_one) {
  const Memory shared = kLibc.map(nullptr, kPage, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  pthread_mutex_t* outer = make_robust_mutex(shared.data(), PTHREAD_PROCESS_SHARED);
  wait_for(start_child([&] {
    const Memory region = remote_region(kSize, kFirst);
    pthread_mutex_t* inner = make_robust_mutex(&region[kMiB]);
    EXPECT(pthread_mutex_lock(outer) == 0 && pthread_mutex_lock(inner) == 0);
    evict_around(region, inner);
    raise(SIGKILL);
  }));
  EXPECT(pthread_mutex_trylock(outer) == EOWNERDEAD);
}

/// Sleeps and ends in the kernel, with no access to memory in between.
[[noreturn]] void await_and_end(const std::atomic<int>& go) {
  asm volatile(
      "1: mov %[futex], %%eax; xor %%esi, %%esi; xor %%edx, %%edx; xor %%r10d, %%r10d; syscall;"
      "cmpl $0, (%%rdi); je 1b; mov %[exit], %%eax; xor %%edi, %%edi; syscall"
      :
      : "D"(&go), [futex] "i"(SYS_futex), [exit] "i"(SYS_exit)
      : "memory");
  __builtin_unreachable();
}

std::atomic<int> may_end = 0;

void let_it_end() {
  may_end = 1;
  syscall(SYS_futex, &may_end, FUTEX_WAKE, 1);
}

CASE(a_thread_on_the_programs_own_stack_can_be_joined) {
  const Memory stack = map_far(kSize);
  fill(stack, kFirst);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  EXPECT(pthread_attr_setstack(&attributes, stack.data(), stack.size()) == 0);
  pthread_t thread{};
  EXPECT(pthread_create(
             &thread, &attributes, [](void*) -> void* { await_and_end(may_end); }, nullptr) == 0);
  evict_around(stack, reinterpret_cast<void*>(thread));
  // The kernel also writes there when the thread wakes, which would fetch the page in time.
  EXPECT(resident_pages(stack.last(kPage)) == 1);
  let_it_end();
  EXPECT(pthread_join(thread, nullptr) == 0);
}

CASE(clone_clears_a_thread_id_in_far_memory) {
  const Memory region = map_far(kSize);
  fill(region, kFirst);
  auto* word = reinterpret_cast<pid_t*>(&region[kMiB]);
  const Memory stack = map_far(kMiB);
  const pid_t child =
      clone([](void*) -> int { await_and_end(may_end); }, stack.data() + kMiB,
            CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, nullptr, nullptr, nullptr, word);
  EXPECT(child > 0 && *word != 0);
  evict_around(region, word);
  let_it_end();
  expect_success(child);
  EXPECT(*word == 0);
}

DRIVEN_CASE(own_robust_list) {
  struct Lock {
    robust_list entry;
    std::uint32_t word;
  };
  const Memory region = remote_region(kSize, kFirst);
  auto* head = reinterpret_cast<robust_list_head*>(region.data());
  auto* lock = reinterpret_cast<Lock*>(&region[kMiB]);
  std::jthread([&] {
    EXPECT(syscall(SYS_set_robust_list, head, sizeof *head) == 0);
    *head = {.list = {&lock->entry}, .futex_offset = offsetof(Lock, word)};
    *lock = {{&head->list}, static_cast<std::uint32_t>(gettid())};
    for (int round = 0; round < 4; ++round) press();
  }).join();
  EXPECT(lock->word == FUTEX_OWNER_DIED);
}

}  // namespace
}  // namespace far::compat
