// A child must find zeros where it grows a mapping over a hole that fard was not told of, and the
// gate that ensures this must not show.

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "fork";
constexpr std::size_t kSize = 3 * kMiB;

/// Remote pages with a hole for children, above so many mappings that a child which is not kept
/// waiting for fard's check gets there first.
struct HoleAboveManyMappings {
  HoleAboveManyMappings() {
    constexpr std::size_t kMappings = 5000;
    const Memory below = map_far(2 * kMappings * kPage);
    EXPECT(below.data() < region.data());
    for (std::size_t index = 0; index < kMappings; ++index) {
      EXPECT(kLibc.unmap(below.subspan(2 * index * kPage, kPage)) == 0);
    }
    EXPECT(kRaw.advise(region.subspan(kMiB, kMiB), MADV_DONTFORK) == 0);
  }

  void grow_over_it_in_a_child(Calls forks, Calls growth) const {
    in_child(
        [&, start = region.first(kMiB)] {
          EXPECT(!growth.remap(start, 2 * kMiB, 0).empty());
          check(region.subspan(kMiB, kMiB), kZeros);
          check(start, kFirst);
        },
        forks);
  }

  const Memory region = remote_region(kSize, kFirst);
};

CASE_BOTH_WAYS(child_grows_over_holes_that_nobody_announced) {
  const Memory region = remote_region(kSize, kFirst);
  // Two holes around one page, which a coarse search for their end would miss.
  const std::array holes{region.subspan(kMiB, 6 * kPage), region.subspan(kMiB + 7 * kPage, kMiB)};
  for (const Memory hole : holes) EXPECT(kRaw.advise(hole, MADV_DONTFORK) == 0);
  in_child(
      [&] {
        EXPECT(!kLibc.remap(region.first(kMiB), kMiB + holes[0].size(), 0).empty());
        const Memory between = region.subspan(kMiB + 6 * kPage, kPage);
        EXPECT(!kRaw.remap(between, kPage + holes[1].size(), 0).empty());
        for (const Memory hole : holes) check(hole, kZeros);
        check(region.first(kMiB), kFirst);
        check(between, kFirst.from(kMiB + 6 * kPage));
        check(region.subspan(2 * kMiB + 7 * kPage), kFirst.from(2 * kMiB + 7 * kPage));
      },
      calls);
  check(region, kFirst);
}

CASE_BOTH_WAYS(child_grows_over_a_hole_at_once) {
  const HoleAboveManyMappings hole;
  for (int round = 0; round < 5; ++round) hole.grow_over_it_in_a_child(calls, kRaw);
}

CASE(forks_of_several_threads_each_wait_for_their_own_child) {
  const HoleAboveManyMappings hole;
  const Meanwhile first([&] { hole.grow_over_it_in_a_child(kRaw, kRaw); });
  const Meanwhile second([&] { hole.grow_over_it_in_a_child(kRaw, kRaw); });
  for (int round = 0; round < 10; ++round) hole.grow_over_it_in_a_child(kRaw, kRaw);
}

CASE(child_follows_its_own_threads_raw_remap_while_another_thread_forks) {
  Memory region = remote_region(kSize, kFirst);
  const Meanwhile other([] { in_child([] {}, kRaw); });
  // Enough to need the witnesses several times over.
  for (std::size_t page = 0; page < 100; ++page) {
    region = kRaw.remap(region, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_far(kSize).data());
    in_child([&] { check(region.subspan(page * kPage, kPage), kFirst.from(page * kPage)); }, kRaw);
  }
  check(region, kFirst);
}

CASE(grandchild_of_a_raw_fork_grows_over_a_hole_at_once) {
  const HoleAboveManyMappings hole;
  const Memory vacated = hole.region.subspan(kMiB, kMiB);
  EXPECT(kRaw.advise(vacated, MADV_DOFORK) == 0);
  in_child(
      [&] {
        EXPECT(kRaw.advise(vacated, MADV_DONTFORK) == 0);
        for (int round = 0; round < 5; ++round) {
          hole.grow_over_it_in_a_child(kLibc, kRaw);
          hole.grow_over_it_in_a_child(kRaw, kLibc);
        }
      },
      kRaw);
}

DRIVEN_CASE(child_grows_over_a_hole_after_a_pause) {
  const HoleAboveManyMappings hole;
  wait_for_the_test();
  for (int round = 0; round < 5; ++round) hole.grow_over_it_in_a_child(kRaw, kRaw);
}

CASE(a_process_that_may_open_nothing_still_forks_and_pages) {
  const Memory region = remote_region(kSize, kFirst);
  const rlimit none{};
  EXPECT(setrlimit(RLIMIT_NOFILE, &none) == 0);
  for (int round = 0; round < 2; ++round) in_child([&] { check(region, kFirst); }, kRaw);
  check_still_pages(region, kSecond);
}

DRIVEN_CASE(a_child_with_room_for_one_descriptor_goes_on) {
  const Memory region = remote_region(kSize, kFirst);
  const rlimit one{1, 1};
  EXPECT(setrlimit(RLIMIT_NOFILE, &one) == 0);
  in_child([&] { check(region, kFirst); });
}

CASE(a_process_can_be_stopped_while_it_forks) {
  const Gate started;
  const pid_t forker = start_child([&] {
    started.open();
    for (;;) in_child([] {}, kRaw);
  });
  started.wait();
  for (useconds_t round = 0; round < 100; ++round) {
    usleep(500 + round * 13);
    int status = 0;
    EXPECT(kill(forker, SIGSTOP) == 0);
    EXPECT(waitpid(forker, &status, WUNTRACED) == forker && WIFSTOPPED(status));
    EXPECT(kill(forker, SIGCONT) == 0);
  }
  EXPECT(kill(forker, SIGKILL) == 0);
  EXPECT(waitpid(forker, nullptr, 0) == forker);
}

}  // namespace
}  // namespace far::compat
