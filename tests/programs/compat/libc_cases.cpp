// Cases in which the shim starts, attaches or forks while libc is in an awkward state.

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "libc";
constexpr std::size_t kSize = 2 * kMiB;

/// getline holds its stream and then needs the allocator. fflush holds the list of streams and
/// needs that stream. fork needs both the list and the allocator.
CASE(fork_waits_for_threads_in_getline_and_fflush) {
  constexpr useconds_t kUntilBlocked = 100'000;
  const Memory region = remote_region(kSize, kFirst);
  const std::vector<char> text(4 * kMiB, 'x');
  std::array<int, 2> ends{};
  EXPECT(pipe(ends.data()) == 0);
  FILE* stream = fdopen(ends[0], "r");
  const std::jthread reading([&] {
    char* line = nullptr;
    std::size_t room = 0;
    EXPECT(getline(&line, &room, stream) == std::ssize(text) + 1);
    std::free(line);
  });
  usleep(kUntilBlocked);
  const std::jthread flushing([] { EXPECT(std::fflush(nullptr) == 0); });
  usleep(kUntilBlocked);
  const std::jthread writing([&] {
    usleep(kUntilBlocked);
    EXPECT(write(ends[1], text.data(), text.size()) == std::ssize(text));
    EXPECT(write(ends[1], "\n", 1) == 1);
  });
  in_child([&] {
    std::thread([] { EXPECT(std::fflush(nullptr) == 0); }).join();
    check(region, kFirst);
  });
}

/// glibc calls calloc when a thread first sets any later key, such as the allocator's own.
void take_the_first_keys(int count, char** arguments, char**) {
  if (count != 3 || std::strstr(arguments[2], "first_32_keys") == nullptr) return;
  for (pthread_key_t expected = 0; expected < 32; ++expected) {
    pthread_key_t key = 0;
    EXPECT(pthread_key_create(&key, nullptr) == 0 && key == expected);
  }
}
[[gnu::used, gnu::section(".preinit_array")]] const auto kTakeKeys = &take_the_first_keys;

CASE(new_threads_allocate_when_the_first_32_keys_are_taken) {
  for (int round = 0; round < 3; ++round) {
    std::thread([] {
      std::free(std::malloc(100));
      std::vector<std::byte> block(kSize);
      check_still_pages(block, kFirst);
    }).join();
  }
}

CASE(heap_that_grows_after_main_exits_keeps_the_budget) {
  // Less than FAR_MIN_HEAP, so that the shim has to find it again when it attaches.
  static const Memory early = map_far(6 * kSize);
  fill(early, kFirst);
  std::thread([main = pthread_self()] {
    EXPECT(pthread_join(main, nullptr) == 0);
    check_still_pages(map_far(kLarge), kSecond);
    evict(early);
    check(early, kFirst);
    check_budget();
    announce_pass();
  }).detach();
  pthread_exit(nullptr);
}

CASE(heap_stays_far_through_fork_and_daemon) {
  std::vector<std::byte> block(kLarge / 2);
  fill(block, kFirst);
  push_out(block);
  const auto read_and_allocate = [&] {
    check(block, kFirst);
    std::vector<std::byte> more(kSize);
    check_still_pages(more, kSecond);
    check_budget();
  };
  in_child(read_and_allocate);
  EXPECT(daemon(1, 1) == 0);
  read_and_allocate();
}

DRIVEN_CASE(heap_grows_after_setuid) {
  constexpr uid_t kNobody = 65534;
  EXPECT(setuid(kNobody) == 0);
  for (const Pattern pattern : {kFirst, kSecond}) check_still_pages(map_far(kLarge), pattern);
}

}  // namespace
}  // namespace far::compat
