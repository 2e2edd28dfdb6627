// Cases in which something goes wrong between the program and the daemon, or stays local.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/programs/compat/cases.h"
#include "tests/programs/compat/ring.h"

namespace far::compat {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGroup = "daemon";
constexpr std::size_t kSize = 2 * kMiB;
/// PIDFD_THREAD, which Debian 12's headers lack.
constexpr int kOneThread = O_EXCL;

int number_in(const fs::directory_entry& entry) { return std::stoi(entry.path().filename()); }

/// Copies of the userfaultfds that this process holds, in any of its threads' tables.
std::vector<int> own_userfaultfds() {
  std::vector<std::pair<int, int>> found;
  for (const auto& thread : fs::directory_iterator("/proc/self/task")) {
    for (const auto& descriptor : fs::directory_iterator(thread.path() / "fd")) {
      if (fs::read_symlink(descriptor) != "anon_inode:[userfaultfd]") continue;
      found.emplace_back(number_in(thread), number_in(descriptor));
    }
  }
  std::vector<int> copies;
  for (const auto& [thread, descriptor] : found) {
    const long handle = syscall(SYS_pidfd_open, thread, kOneThread);
    copies.push_back(static_cast<int>(syscall(SYS_pidfd_getfd, handle, descriptor, 0)));
  }
  return copies;
}

CASE(clearing_nonblocking_mode_does_not_stall_the_daemon) {
  const Memory region = remote_region(kSize, kFirst);
  const std::vector<int> descriptors = own_userfaultfds();
  EXPECT(paging.budget == 0 || !descriptors.empty());
  for (const int descriptor : descriptors) EXPECT(fcntl(descriptor, F_SETFL, 0) == 0);
  check(region, kFirst);
  in_child([&] { check_still_pages(region, kThird); });
  check_still_pages(region, kSecond);
}

CASE(memory_shared_with_the_daemon_cannot_be_shrunk) {
  const Memory region = remote_region(kSize, kFirst);
  int shared = 0;
  for (const auto& mapping : fs::directory_iterator("/proc/self/map_files")) {
    if (!fs::read_symlink(mapping).string().starts_with("/memfd:")) continue;
    EXPECT(truncate(mapping.path().c_str(), 0) == -1 && errno == EPERM);
    ++shared;
  }
  EXPECT(paging.budget == 0 || shared > 0);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

/// Prints how often, in 40 tries, pages arrived after push_out() with no access to ask for them.
DRIVEN_CASE(count_late_arrivals) {
  const Memory region = map_far(kSize);
  int late = 0;
  for (std::uint64_t round = 1; round <= 40; ++round) {
    fill(region, {round});
    push_out(region);
    const std::size_t at_once = resident_pages(region);
    usleep(10'000);
    if (resident_pages(region) > at_once) ++late;
  }
  say("%d", late);
}

DRIVEN_CASE(read_after_a_pause) {
  const Memory region = remote_region(kLarge, kFirst);
  closefrom(3);
  wait_for_the_test();
  check(region, kFirst);
}

DRIVEN_CASE(child_reads_after_a_pause) {
  const Memory region = remote_region(kLarge, kFirst);
  if (fork() != 0) _exit(0);
  closefrom(3);
  wait_for_the_test();
  check(region, kFirst);
}

DRIVEN_CASE(raw_child_reads_after_a_pause) {
  const Memory region = remote_region(kLarge, kFirst);
  if (kRaw.fork() != 0) _exit(0);
  wait_for_the_test();
  check(region, kFirst);
}

DRIVEN_CASE(lock_beside_an_unmap_after_a_pause) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory doomed = map_far(kSize);
  const Gate resumed;
  const std::jthread unmapper([&] {
    resumed.wait();
    EXPECT(kRaw.unmap(doomed) == 0);
  });
  wait_for_the_test();
  resumed.open();
  EXPECT(kRaw.lock(region) == 0);
  EXPECT(resident_pages(region) == kSize / kPage);
  check(region, kFirst);
}

/// As under a container's default seccomp filter. The ancestor with an evictor is a child, since
/// this process has its ring already.
DRIVEN_CASE(ringless_raw_child_reads_after_a_pause) {
  const Memory region = remote_region(kLarge, kFirst);
  auto program = std::to_array<sock_filter>(
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_io_uring_setup, 0, 1),
       BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
  const sock_fprog filter{program.size(), program.data()};
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  if (fork() != 0) _exit(0);
  if (kRaw.fork() != 0) _exit(0);
  wait_for_the_test();
  check(region, kFirst);
}

/// The parent stays, and so do a child and a grandchild that have no evictor.
DRIVEN_CASE(raw_family_reads_after_a_pause) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory wiped = remote_region(kSize, kSecond);
  const auto read_and_fork = [&] {
    check(region, kFirst);
    EXPECT(kRaw.advise(wiped, MADV_WIPEONFORK) == 0);
    in_child([&] { check(wiped, kZeros); }, kRaw);
    check(wiped, kSecond);
  };
  const auto grandchild = [&] {
    for (int pause = 0; pause < 2; ++pause) {
      wait_for_the_test();
      check(region.subspan(pause * kPage, kPage), kFirst.from(pause * kPage));
    }
    read_and_fork();
  };
  in_child(
      [&] {
        in_child(grandchild, kRaw);
        read_and_fork();
      },
      kSyscall);
  read_and_fork();
}

/// With the daemon stopped, the remap waits in its first event, and so the fork's overtakes its
/// last.
void fork_overtakes_a_remap(Calls calls) {
  const Memory region = remote_region(3 * kMiB, kFirst);
  const Memory vacated = region.subspan(kMiB, kMiB);
  const Memory target = map_far(kMiB);
  const Gate resumed;
  const std::jthread remapper([&] {
    resumed.wait();
    EXPECT(!kRaw.remap(vacated, kMiB, MREMAP_MAYMOVE | MREMAP_FIXED, target.data()).empty());
  });
  wait_for_the_test();
  resumed.open();
  while (msync(vacated.data(), kPage, MS_ASYNC) == 0) usleep(1000);
  in_child(
      [&] {
        const Memory grown =
            kRaw.remap(region.first(kPage), kMiB, MREMAP_MAYMOVE | MREMAP_FIXED, vacated.data());
        EXPECT(!grown.empty());
        check(grown.first(kPage), kFirst);
        check(grown.subspan(kPage), kZeros);
        check(region.last(kMiB), kFirst.from(2 * kMiB));
      },
      calls);
  check(target, kFirst.from(kMiB));
}

DRIVEN_CASE(libc_fork_overtakes_a_remap) { fork_overtakes_a_remap(kLibc); }

DRIVEN_CASE(raw_fork_overtakes_a_remap) { fork_overtakes_a_remap(kRaw); }

DRIVEN_CASE(forty_children_at_once) {
  const Memory region = remote_region(kSize, kFirst);
  const Gate started;
  const Gate all_started;
  std::array<pid_t, 40> children{};
  for (pid_t& child : children) {
    child = start_child([&] {
      started.open();
      all_started.wait();
      check(region.first(8 * kPage), kFirst);
    });
    started.wait();
  }
  for (std::size_t opened = 0; opened < children.size(); ++opened) all_started.open();
  for (const pid_t child : children) expect_success(child);
  check(region, kFirst);
}

/// Keeps `memory` local under pressure for long enough that the daemon must notice.
void hold_under_pressure(Memory memory) {
  const Memory region = remote_region(kSize, kFirst);
  for (int round = 0; round < 6; ++round) {
    press();
    usleep(250'000);
  }
  EXPECT(resident_pages(memory) == memory.size() / kPage);
  check(memory, kSecond);
  check(region, kFirst);
}

/// The tests of what stays local expect this size.
constexpr std::size_t kHeld = 24 * kMiB;

DRIVEN_CASE(hold_shared) {
  const Memory memory = kLibc.map(nullptr, kHeld, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  fill(memory, kSecond);
  hold_under_pressure(memory);
}

DRIVEN_CASE(hold_file) {
  const int file = open_scratch_file();
  EXPECT(ftruncate(file, kHeld) == 0);
  const Memory memory = kLibc.map(nullptr, kHeld, kReadWrite, MAP_SHARED, file);
  fill(memory, kSecond);
  hold_under_pressure(memory);
}

DRIVEN_CASE(hold_locked) {
  const Memory memory = remote_region(kHeld, kSecond);
  EXPECT(kLibc.lock(memory) == 0);
  hold_under_pressure(memory);
}

DRIVEN_CASE(hold_pinned) {
  const Memory memory = remote_region(kHeld, kSecond);
  Ring ring;
  ring.pin(memory);
  hold_under_pressure(memory);
}

DRIVEN_CASE(hold_read_only) {
  const Memory memory = remote_region(kHeld, kSecond);
  EXPECT(kLibc.protect(memory, PROT_READ) == 0);
  check(memory, kSecond);
  hold_under_pressure(memory);
}

}  // namespace
}  // namespace far::compat
