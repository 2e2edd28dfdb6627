// Fork advice raises no event. It must hold however it is given, and whoever gives it.

#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "fork";
constexpr std::size_t kSize = 3 * kMiB;
constexpr std::array kEveryWay{kLibc, kSyscall, kRaw};

/// Gives `part` of `region` each advice in turn, and checks a child after each.
void advise_and_fork(Memory region, Memory part, Calls advice, Calls forks) {
  const auto offset = static_cast<std::size_t>(part.data() - region.data());
  const std::size_t end = offset + part.size();
  const auto check_in_child = [&](Pattern inside) {
    in_child(
        [&] {
          check(region.subspan(offset - kPage, kPage), kFirst.from(offset - kPage));
          check(part, inside);
          check(region.subspan(end, kPage), kFirst.from(end));
        },
        forks);
  };
  EXPECT(advice.advise(part, MADV_WIPEONFORK) == 0);
  check_in_child(kZeros);
  EXPECT(advice.advise(part, MADV_KEEPONFORK) == 0);
  EXPECT(kLibc.advise(part, MADV_DONTFORK) == 0);
  EXPECT(advice.advise(part, MADV_DOFORK) == 0);
  check_in_child(kFirst.from(offset));
}

void advise_and_fork_every_way(Memory region) {
  for (const Calls advice : kEveryWay) {
    for (const Calls forks : kEveryWay) {
      advise_and_fork(region, region.subspan(kMiB, 8 * kPage), advice, forks);
    }
  }
}

CASE(advice_holds_however_it_is_given) { advise_and_fork_every_way(remote_region(kSize, kFirst)); }

CASE(advice_holds_in_the_child_of_a_raw_fork) {
  const Memory region = remote_region(kSize, kFirst);
  in_child([&] { advise_and_fork_every_way(region); }, kRaw);
}

CASE(advice_holds_where_there_is_no_proc) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(chroot("/usr/share") == 0);
  advise_and_fork(region, region.subspan(kMiB, kMiB), kRaw, kRaw);
  // A child of libc's fork would complain that it cannot reach fard.
  in_child([&] { advise_and_fork(region, region.subspan(kMiB, kMiB), kRaw, kSyscall); }, kSyscall);
}

CASE(raw_children_of_several_threads_each_have_their_own_advice) {
  const Memory region = remote_region(kSize, kFirst);
  std::vector<std::jthread> threads;
  for (std::size_t index = 1; index <= 4; ++index) {
    threads.emplace_back([part = region.subspan(index * 16 * kPage, 4 * kPage), region] {
      for (int round = 0; round < 8; ++round) {
        in_child([&] { advise_and_fork(region, part, kRaw, kRaw); }, kRaw);
      }
    });
  }
}

CASE_BOTH_WAYS(advice_that_fails_part_way_holds_up_to_there) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory shared = region.subspan(kMiB, kMiB);
  EXPECT(
      !kLibc.map(shared.data(), kMiB, kReadWrite, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED).empty());
  EXPECT(calls.advise(region, MADV_WIPEONFORK) == -1 && errno == EINVAL);
  in_child([&] {
    check(region.first(kMiB), kZeros);
    check(region.last(kMiB), kFirst.from(2 * kMiB));
  });
}

}  // namespace
}  // namespace far::compat
