#include <spawn.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "fork";
constexpr std::size_t kSize = 3 * kMiB;

/// The child of a raw fork is promised correct bytes, but not that they leave.
void rewrite_in_child(Memory memory, Pattern pattern, Calls calls) {
  fill(memory, pattern);
  if (!calls.raw) push_out(memory);
  check(memory, pattern);
}

CASE_BOTH_WAYS(child_reads_remote_and_local_pages) {
  const Memory remote = remote_region(kSize, kFirst);
  const Memory local = map_far(kMiB);
  const Memory untouched = map_far(kMiB);
  fill(local, kSecond);
  const auto check_all = [&] {
    check(remote, kFirst);
    check(local, kSecond);
    check(untouched, kZeros);
  };
  in_child(check_all, calls);
  check_all();
}

CASE(child_of_a_fork_without_handlers_reads_remote_pages) {
  const Memory region = remote_region(kSize, kFirst);
  const pid_t child = _Fork();
  check(region, kFirst);
  if (child == 0) _exit(0);
  expect_success(child);
}

CASE_BOTH_WAYS(parent_and_child_keep_their_own_snapshots) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory parents = region.first(2 * kMiB);
  const Memory childs = region.last(2 * kMiB);
  const Gate parent_wrote;
  const pid_t child = start_child(
      [&] {
        parent_wrote.wait();
        check(region, kFirst);
        rewrite_in_child(childs, kThird, calls);
        check(region.first(kMiB), kFirst);
      },
      calls);
  fill(parents, kSecond);
  push_out(region);
  parent_wrote.open();
  expect_success(child);
  check(parents, kSecond);
  check(region.last(kMiB), kFirst.from(2 * kMiB));
}

CASE_BOTH_WAYS(child_keeps_what_the_parent_unmaps_or_discards) {
  const Memory region = remote_region(kSize, kFirst);
  const Gate parent_done;
  const pid_t child = start_child(
      [&] {
        parent_done.wait();
        check(region, kFirst);
      },
      calls);
  EXPECT(calls.advise(region.first(kMiB), MADV_DONTNEED) == 0);
  EXPECT(calls.unmap(region.subspan(kMiB)) == 0);
  // New data would take over any slot that was wrongly freed.
  const Memory newer = remote_region(2 * kSize, kSecond);
  parent_done.open();
  expect_success(child);
  check(newer, kSecond);
}

CASE_BOTH_WAYS(what_a_child_maps_or_discards_leaves_the_parent_alone) {
  const Memory region = remote_region(kSize, kFirst);
  in_child(
      [&] {
        EXPECT(kLibc.advise(region.first(kMiB), MADV_DONTNEED) == 0);
        check(region.first(kMiB), kZeros);
        const Memory replaced = kLibc.map(&region[kMiB], kMiB, kReadWrite, kAnonymous | MAP_FIXED);
        check(replaced, kZeros);
        const Memory moved = kLibc.remap(region.last(kMiB), kSize, MREMAP_MAYMOVE);
        check(moved.first(kMiB), kFirst.from(2 * kMiB));
        rewrite_in_child(map_far(kSize), kSecond, calls);
        rewrite_in_child({static_cast<std::byte*>(std::malloc(kSize)), kSize}, kThird, calls);
      },
      calls);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

void descend(Memory region, std::uint64_t generation, Calls calls) {
  const Memory own = region.subspan(generation * kMiB, kMiB);
  const Memory unwritten = region.subspan((generation + 1) * kMiB);
  rewrite_in_child(own, {10 + generation}, calls);
  if (!unwritten.empty()) in_child([&] { descend(region, generation + 1, calls); }, calls);
  for (std::uint64_t older = 0; older <= generation; ++older) {
    check(region.subspan(older * kMiB, kMiB), {10 + older});
  }
  check(unwritten, kFirst.from(region.size() - unwritten.size()));
}

CASE_BOTH_WAYS(grandchildren_see_each_ancestors_writes) {
  descend(remote_region(4 * kMiB, kFirst), 0, calls);
}

CASE(raw_and_libc_forks_nest_either_way) {
  const Memory region = remote_region(kSize, kFirst);
  const auto read = [&] { check(region, kFirst); };
  in_child([&] { in_child(read, kRaw); }, kLibc);
  in_child([&] { in_child(read, kLibc); }, kRaw);
  read();
}

CASE_BOTH_WAYS(fork_while_other_threads_allocate_and_fault) {
  const Memory region = remote_region(kMiB, kFirst);
  const Meanwhile faulting(press);
  const Meanwhile allocating([size = std::size_t{1}]() mutable {
    size = size * 7 % 1'000'003;
    std::vector<std::byte> block(size);
    fill(block, kSecond);
    check(block, kSecond);
  });
  for (int round = 0; round < 12; ++round) {
    in_child(
        [&] {
          check(region, kFirst);
          // After a raw fork, another thread may have left the allocator locked.
          if (calls.raw) return;
          std::vector<std::byte> block(kMiB);
          fill(block, kThird);
          check(block, kThird);
        },
        calls);
  }
}

CASE(several_threads_fork_at_once) {
  const Memory shared = remote_region(kMiB, kFirst);
  std::vector<std::jthread> threads;
  for (std::uint64_t index = 0; index < 4; ++index) {
    threads.emplace_back([shared, index] {
      const Memory own = map_far(kMiB);
      for (std::uint64_t round = 1; round <= 4; ++round) {
        fill(own, {index * 10 + round});
        in_child([&] {
          check(own, {index * 10 + round});
          check(shared, kFirst);
        });
      }
    });
  }
}

CASE_BOTH_WAYS(child_outlives_its_parent) {
  const Memory region = remote_region(kSize, kFirst);
  const pid_t parent = getpid();
  if (calls.fork() != 0) _exit(0);
  while (getppid() == parent) usleep(1000);
  check(region, kFirst);
  rewrite_in_child(region, kSecond, calls);
}

CASE(daemon_keeps_its_heap_through_two_forks) {
  const Memory region = remote_region(kSize, kFirst);
  if (fork() != 0) _exit(0);
  EXPECT(setsid() > 0);
  if (fork() != 0) _exit(0);
  closefrom(3);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

CASE(children_share_the_budget_and_are_evicted) {
  const Memory region = remote_region(kLarge, kFirst);
  const Gate written;
  const Gate measured;
  const auto start = [&](Pattern pattern) {
    return start_child([&] {
      fill(region, pattern);
      written.open();
      measured.wait();
      check(region, pattern);
    });
  };
  const std::array children{start(kSecond), start(kThird), start({4}), start({5})};
  for (std::size_t waited = 0; waited < children.size(); ++waited) written.wait();
  check(region, kFirst);
  check_budget({children[0], children[1], children[2], children[3]});
  for (std::size_t opened = 0; opened < children.size(); ++opened) measured.open();
  for (const pid_t child : children) expect_success(child);
}

CASE(pages_that_a_fork_shared_can_still_leave) {
  const Memory region = remote_region(kMiB, kFirst);
  check(region, kFirst);
  in_child([] {});
  evict(region);
  check(region, kFirst);
  in_child([&] {
    evict(region);
    check(region, kFirst);
  });
  check_budget();
}

/// Its test compares the bytes that moved with the size of the region.
DRIVEN_CASE(eight_children_of_a_128_mib_heap) {
  const Memory region = remote_region(128 * kMiB, kFirst);
  const Gate all_started;
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) {
    child = start_child([&] {
      all_started.wait();
      EXPECT(paging.budget == 0 || resident_pages(region) == 0);
      check(region.first(16 * kPage), kFirst);
    });
  }
  for (std::size_t opened = 0; opened < children.size(); ++opened) all_started.open();
  for (const pid_t child : children) expect_success(child);
}

CASE_BOTH_WAYS(wipe_on_fork_gives_descendants_zeros) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory wiped = region.subspan(kMiB, kMiB);
  EXPECT(kLibc.advise(wiped, MADV_WIPEONFORK) == 0);
  in_child(
      [&] {
        check(region.first(kMiB), kFirst);
        check(wiped, kZeros);
        check(region.last(kMiB), kFirst.from(2 * kMiB));
        rewrite_in_child(wiped, kSecond, calls);
        if (!calls.raw) evict(wiped);
        in_child([&] { check(wiped, kZeros); }, calls);
      },
      calls);
  EXPECT(kLibc.advise(wiped, MADV_KEEPONFORK) == 0);
  in_child([&] { check(region, kFirst); }, calls);
  check(region, kFirst);
}

CASE(wipe_on_fork_follows_a_remap_and_ends_with_the_mapping) {
  const Memory region = remote_region(kMiB, kFirst);
  EXPECT(kLibc.advise(region, MADV_WIPEONFORK) == 0);
  const Memory moved =
      kLibc.remap(region, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_far(kSize).data());
  EXPECT(!kLibc.map(region.data(), kMiB, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE).empty());
  fill(moved.subspan(kMiB), kFirst.from(kMiB));
  fill(region, kSecond);
  evict(moved);
  push_out(region);
  in_child([&] {
    check(moved, kZeros);
    check(region, kSecond);
  });
  check(moved, kFirst);
}

CASE_BOTH_WAYS(fork_advice_is_exact_where_a_remap_grew) {
  const Memory region = map_far(3 * kMiB);
  const Memory middle = region.subspan(kMiB, kMiB);
  EXPECT(calls.unmap(region.subspan(kMiB)) == 0);
  EXPECT(!calls.remap(region.first(kMiB), region.size(), 0).empty());
  EXPECT(kLibc.advise(region.first(kMiB), MADV_WIPEONFORK) == 0);
  EXPECT(kLibc.advise(region.last(kMiB), MADV_WIPEONFORK) == 0);
  fill(region, kFirst);
  push_out(region);
  in_child([&] {
    check(region.first(kMiB), kZeros);
    check(middle, kFirst.from(kMiB));
    check(region.last(kMiB), kZeros);
  });
}

CASE_BOTH_WAYS(dont_fork_leaves_a_hole_in_the_child) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory hidden = region.subspan(kMiB, 4 * kPage);
  EXPECT(kLibc.advise(hidden, MADV_DONTFORK) == 0);
  in_child(
      [&] {
        // Growth in place raises no event, so only the advice says that the old bytes are gone.
        const Memory grown = kRaw.remap(region.first(kMiB), kMiB + hidden.size(), 0);
        EXPECT(!grown.empty());
        check(hidden, kZeros);
        check(region.first(kMiB), kFirst);
        check(region.last(kMiB), kFirst.from(2 * kMiB));
      },
      calls);
  EXPECT(kLibc.advise(hidden, MADV_DOFORK) == 0);
  in_child([&] { check(region, kFirst); }, calls);
  check(region, kFirst);
}

CASE(vfork_child_shares_remote_pages) {
  const Memory region = remote_region(kSize, kFirst);
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions): it is under test.
  if (child == 0) {
    check(region, kFirst);
    fill(region, kSecond);
    _exit(0);
  }
  expect_success(child);
  push_out(region);
  check(region, kSecond);
}

DRIVEN_CASE(new_program) {
  check(remote_region(kLarge, kThird), kThird);
  check_budget();
}

/// A command line whose last word the kernel must fetch from a node.
std::array<char*, 4> remote_command() {
  const Memory text = map_far(kPage);
  std::strcpy(reinterpret_cast<char*>(text.data()), "fork/new_program");
  evict(text);
  return command_for(reinterpret_cast<char*>(text.data()));
}

CASE(posix_spawn_starts_a_program_in_far_memory) {
  const Memory region = remote_region(kSize, kFirst);
  const auto command = remote_command();
  pid_t child = 0;
  EXPECT(posix_spawn(&child, command[0], nullptr, nullptr, command.data(), environ) == 0);
  expect_success(child);
  EXPECT(posix_spawn(&child, "/no/such/file", nullptr, nullptr, command.data(), environ) == ENOENT);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

CASE_BOTH_WAYS(fork_then_exec_starts_a_program_in_far_memory) {
  const Memory region = remote_region(kSize, kFirst);
  const auto command = remote_command();
  in_child([&] { EXPECT(execv(command[0], command.data()) == 0); }, calls);
  check(region, kFirst);
}

CASE(exec_while_another_thread_faults) {
  const auto command = remote_command();
  const Meanwhile faulting(press);
  press();
  EXPECT(execv(command[0], command.data()) == 0);
}

CASE(failed_exec_changes_nothing) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(execv("/no/such/file", remote_command().data()) == -1 && errno == ENOENT);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

CASE(exit_while_other_threads_fault) {
  const Memory region = remote_region(kSize, kFirst);
  for (int round = 0; round < 6; ++round) {
    in_child([&] {
      const Meanwhile faulting(press);
      check(region.first(kMiB), kFirst);
      _exit(0);
    });
  }
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

}  // namespace
}  // namespace far::compat
