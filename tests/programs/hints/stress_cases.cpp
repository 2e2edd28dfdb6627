// Hints while fard or its node is stopped, and in a flood.

#include "tests/programs/hints/support.h"

namespace far::compat {
namespace {

/// The test stops fard at the first pause, and lets it go on at the second.
DRIVEN_CASE(hint_while_the_daemon_is_away) {
  const Memory kept = local_region(kMiB, kFirst);
  EXPECT(far_pin(kept.data(), kept.size()) == 0);
  await_pinned(kMiB);
  const Memory late = remote_region(kMiB, kSecond);
  const Memory scrap = evicted_region(kMiB, kFirst);
  fill(scrap.first(kPage), kThird);
  wait_for_the_test();
  EXPECT(far_discard(scrap.data(), scrap.size()) == 0);
  check(scrap.first(kPage), kZeros);
  int result = 0;
  for (std::size_t calls_made = 0; result == 0; ++calls_made) {
    EXPECT(calls_made < 10'000);
    result = far_prefetch(late.data(), 1);
  }
  const void* address = late.data();
  EXPECT(result == -EAGAIN && far_prefetch_batch(&address, 1, 1) == 0);
  EXPECT(far_pin(late.data(), late.size()) == 0 && far_phase("away") == 0);
  EXPECT(far_evict(kept.data(), kPage) == 0 && far_cold(kept.data(), kPage) == 0);
  EXPECT(far_unpin(&result, 1) == 0 && stats_of().pinned_bytes == kMiB);
  wait_for_the_test();
  await_pinned(2 * kMiB);
  check_stays_under_pressure(kept, kFirst);
  check_stays_under_pressure(late, kSecond);
}

/// The test stops the node at the first pause, and lets it go on at the second.
DRIVEN_CASE(change_mappings_under_fetches) {
  const Memory region = evicted_region(3 * kMiB, kFirst);
  const Memory pinned = evicted_region(kMiB, kThird);
  const Memory other = evicted_region(kLarge, kSecond);
  // The newest pages would be fetched from fard's write buffer.
  evicted_region(2 * kLarge, kSecond);
  wait_for_the_test();
  EXPECT(far_prefetch(region.data(), region.size()) == 0);
  fresh_stats();
  EXPECT(far_pin(pinned.data(), pinned.size()) == 0);
  // More than fard keeps, which must not cost the pin its fetch.
  for (std::size_t count = 0; count < 10'000; ++count) {
    eventually([&] { return far_prefetch(&other[count * kPage % other.size()], 1) == 0; });
  }
  EXPECT(is_remote(region));
  EXPECT(kLibc.advise(region.first(kMiB), MADV_DONTNEED) == 0);
  const Memory replaced = kLibc.map(&region[kMiB], kMiB, kReadWrite, kAnonymous | MAP_FIXED);
  const auto check_all = [&] {
    check(region.first(kMiB), kZeros);
    check(replaced, kZeros);
    check(region.last(kMiB), kFirst.from(2 * kMiB));
  };
  const pid_t child = start_child(check_all);
  wait_for_the_test();
  await_pinned(kMiB);
  check_all();
  expect_success(child);
  check(pinned, kThird);
}

/// Gives the costliest hints as fast as it can, until its input ends.
DRIVEN_CASE(flood) {
  const Memory region = remote_region(kLarge, kFirst);
  {
    std::size_t turn = 0;
    const Meanwhile flooding([&] {
      for (const auto hint : {far_pin, far_prefetch, far_unpin, far_cold, far_evict}) {
        hint(nullptr, SIZE_MAX);
        hint(&region[++turn * 7919 * kPage % region.size()], 1);
      }
    });
    wait_for_the_test();
    check_budget();
  }
  check(region, kFirst);
}

}  // namespace
}  // namespace far::compat
