#include <liburing.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstring>
#include <mutex>
#include <vector>

#include "tests/programs/compat/cases.h"
#include "tests/programs/compat/ring.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "kernel";
constexpr std::size_t kSize = 2 * kMiB;

void write_file(int file, Memory source) {
  EXPECT(pwrite(file, source.data(), source.size(), 0) == std::ssize(source));
}

void read_file(int file, Memory target) {
  EXPECT(pread(file, target.data(), target.size(), 0) == std::ssize(target));
}

CASE(one_read_or_write_may_be_larger_than_the_budget) {
  const int file = open_scratch_file();
  const Memory target = remote_region(kLarge, kSecond);
  const Memory source = remote_region(kLarge, kFirst);
  write_file(file, source.subspan(7, kLarge - 20));
  read_file(file, target.subspan(7, kLarge - 20));
  check_budget();
  push_out(target);
  check(target.first(7), kSecond);
  check(target.subspan(7, kLarge - 20), kFirst.from(7));
  check(target.last(13), kSecond.from(kLarge - 13));
}

CASE(sockets_and_pipes_carry_remote_buffers) {
  std::array<int, 2> pipe_ends{};
  std::array<int, 2> socket_ends{};
  EXPECT(pipe(pipe_ends.data()) == 0);
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends.data()) == 0);
  for (const auto& ends : {pipe_ends, socket_ends}) {
    const Memory target = remote_region(kSize, kSecond);
    const Memory source = remote_region(kSize, kFirst);
    const std::jthread sender([&] { EXPECT(write(ends[1], source.data(), kSize) == kSize); });
    for (Memory rest = target; !rest.empty();) {
      const ssize_t received = read(ends[0], rest.data(), rest.size());
      EXPECT(received > 0);
      rest = rest.subspan(received);
    }
    push_out(target);
    check(target, kFirst);
  }
}

CASE(direct_io_survives_eviction) {
  const int file = open_scratch_file(O_DIRECT);
  const Memory target = remote_region(kSize, kSecond);
  const Memory source = remote_region(kSize, kFirst);
  const Meanwhile evicting(press);
  for (std::uint64_t round = 1; round <= 8; ++round) {
    write_file(file, source);
    read_file(file, target);
    if (round % 4 == 0) push_out(target);
    check(target, {round});
    fill(source, {round + 1});
  }
}

CASE(direct_read_may_be_larger_than_the_budget) {
  const int file = open_scratch_file(O_DIRECT);
  const Memory region = remote_region(kLarge, kFirst);
  write_file(file, region);
  fill(region, kSecond);
  read_file(file, region);
  push_out(region);
  check(region, kFirst);
  check_budget();
}

CASE(registered_buffers_stay_put_until_released) {
  const int file = open_scratch_file();
  const Memory buffer = remote_region(kSize, kFirst);
  const Memory copy = remote_region(kSize, kSecond);
  Ring ring;
  ring.pin(buffer);
  // If a pinned page moved, the ring and the program would from then on see different bytes.
  press();
  press();
  EXPECT(resident_pages(buffer) == kSize / kPage);
  fill(buffer.last(kMiB), kThird);
  ring.write_pinned(file, buffer);
  read_file(file, copy);
  check(copy.first(kMiB), kFirst);
  check(copy.last(kMiB), kThird);
  fill(copy, kSecond);
  write_file(file, copy);
  ring.read_pinned(file, buffer);
  check(buffer, kSecond);
  ring.unpin();
  push_out(buffer);
  check(buffer, kSecond);
}

CASE(io_uring_reads_into_remote_pages) {
  const int file = open_scratch_file();
  write_file(file, remote_region(kSize, kFirst));
  const Memory target = remote_region(kSize, kSecond);
  Ring().read(file, target);
  push_out(target);
  check(target, kFirst);
}

long futex(void* word, int operation, std::uint32_t value, const timespec* timeout = nullptr) {
  return syscall(SYS_futex, word, operation, value, timeout, nullptr, 0);
}

CASE(futex_compares_a_remote_word) {
  const Memory region = map_far(kPage);
  auto* word = new (region.data()) std::uint32_t(7);
  const timespec brief{.tv_nsec = 1000};
  for (const int wait : {FUTEX_WAIT, FUTEX_WAIT_PRIVATE}) {
    evict(region);
    EXPECT(futex(word, wait, 0, &brief) == -1 && errno == EAGAIN);
    evict(region);
    EXPECT(futex(word, wait, 7, &brief) == -1 && errno == ETIMEDOUT);
  }
}

CASE(futex_wakes_a_waiter_whose_page_has_left) {
  for (const int scope : {0, FUTEX_PRIVATE_FLAG}) {
    const Memory region = map_far(kPage);
    auto* word = new (region.data()) std::uint32_t(7);
    const std::jthread waiter([&] { EXPECT(futex(word, FUTEX_WAIT | scope, 7) == 0); });
    do evict(region);
    while (futex(word, FUTEX_WAKE | scope, 1) == 0);
  }
}

CASE(priority_inheriting_mutex_is_handed_over_while_remote) {
  const Memory region = map_far(kPage);
  auto* mutex = new (region.data()) pthread_mutex_t;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  EXPECT(pthread_mutex_init(mutex, &attributes) == 0 && pthread_mutex_lock(mutex) == 0);
  const std::jthread waiter(
      [&] { EXPECT(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0); });
  usleep(20'000);
  evict(region);
  EXPECT(pthread_mutex_unlock(mutex) == 0);
}

CASE(no_write_is_lost_while_its_page_is_evicted) {
  struct alignas(kPage) Counters {
    std::atomic<std::uint64_t> atomic;
    std::mutex mutex;
    std::uint64_t guarded;
  };
  constexpr std::size_t kThreads = 3;
  constexpr std::size_t kRounds = 3;
  std::vector<Counters> pages(kLarge / 2 / kPage);
  push_out(std::as_writable_bytes(std::span(pages)));
  const auto count = [&] {
    for (std::size_t step = 0; step < kRounds * pages.size(); ++step) {
      Counters& counters = pages[step % pages.size()];
      ++counters.atomic;
      const std::lock_guard lock(counters.mutex);
      ++counters.guarded;
    }
  };
  std::array<std::thread, kThreads> threads;
  for (std::thread& thread : threads) thread = std::thread(count);
  for (std::thread& thread : threads) thread.join();
  for (const Counters& counters : pages) {
    EXPECT(counters.atomic == kThreads * kRounds && counters.guarded == kThreads * kRounds);
  }
}

CASE(parent_reads_a_childs_remote_pages_by_system_call) {
  const Memory region = remote_region(kSize, kFirst);
  const Gate written;
  const Gate copied;
  const pid_t child = start_child([&] {
    fill(region, kSecond);
    push_out(region);
    written.open();
    copied.wait();
  });
  written.wait();
  const iovec both{region.data(), kSize};
  EXPECT(process_vm_readv(child, &both, 1, &both, 1, 0) == kSize);
  copied.open();
  expect_success(child);
  check(region, kSecond);
}

CASE(proc_mem_gives_the_right_bytes_or_an_error) {
  const Memory region = remote_region(kSize, kFirst);
  const int file = open("/proc/self/mem", O_RDONLY);
  EXPECT(file >= 0);
  std::array<std::byte, kPage> page{};
  for (std::size_t at = 0; at < kSize; at += kPage) {
    const ssize_t got = pread(file, page.data(), kPage, reinterpret_cast<off_t>(&region[at]));
    EXPECT(got == kPage ? holds(page, kFirst.from(at)) : errno == EIO);
  }
  check(region, kFirst);
}

CASE(one_instruction_may_touch_four_remote_pages) {
  const Memory region = remote_region(kLarge, kFirst);
  // The ends are a power of two apart, so that they collide in a direct-mapped section.
  for (std::size_t distance = kMiB; distance < kLarge; distance *= 2) {
    const Memory source = region.subspan(kMiB - 4, 8);
    const Memory target = region.subspan(kMiB - 4 + distance, 8);
    evict(region);
#if defined(__x86_64__)
    const std::byte* from = source.data();
    std::byte* to = target.data();
    asm volatile("movsq" : "+S"(from), "+D"(to) : : "memory");
#else
    std::memcpy(target.data(), source.data(), source.size());
#endif
    check(target, kFirst.from(kMiB - 4));
  }
}

}  // namespace
}  // namespace far::compat
