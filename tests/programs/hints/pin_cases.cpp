// What a pin keeps local, and for how long.

#include "tests/programs/hints/support.h"

namespace far::compat {
namespace {

CASE(a_pin_fetches_and_keeps_until_it_is_lifted) {
  const Memory region = evicted_region(kSize, kFirst);
  const Memory half = region.subspan(7 * kPage, kMiB);
  EXPECT(far_pin(half.data(), half.size()) == 0);
  await_pinned(kMiB);
  EXPECT(resident_pages(region) == kMiB / kPage);
  EXPECT(far_evict(half.data(), half.size()) == 0);
  check_stays_under_pressure(half, kFirst.from(7 * kPage));
  EXPECT(far_unpin(half.data(), half.size()) == 0);
  await_pinned(0);
  evict(region);
  check(region, kFirst);
}

CASE(pinning_more_than_fits_keeps_the_budget) {
  const Memory region = map_far(kLarge);
  EXPECT(far_pin(region.data(), region.size()) == 0);
  fill(region, kFirst);
  check(region, kFirst);
  check_budget();
  const far_stats_t stats = fresh_stats();
  EXPECT(stats.pinned_bytes == paging.budget / 2 && stats.pin_limit_bytes == paging.budget / 2);
}

CASE_BOTH_WAYS(a_pin_moves_with_its_mapping) {
  const Memory region = evicted_region(kSize, kFirst);
  const Memory target = map_far(kSize);
  EXPECT(far_pin(region.data(), region.size()) == 0);
  const Memory moved = calls.remap(region, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, target.data());
  await_pinned(kSize);
  check_stays_under_pressure(moved, kFirst);
}

CASE_BOTH_WAYS(a_pin_ends_with_its_mapping) {
  const Memory region = local_region(kSize, kFirst);
  EXPECT(far_pin(region.data(), region.size()) == 0);
  EXPECT(calls.unmap(region) == 0);
  const Memory again = kLibc.map(region.data(), kSize, kReadWrite, kAnonymous | MAP_FIXED);
  check_still_pages(again, kSecond);
  EXPECT(fresh_stats().pinned_bytes == 0);
}

CASE(a_forked_child_has_no_pins_and_gives_its_own_hints) {
  const Memory region = local_region(kSize, kFirst);
  EXPECT(far_pin(region.data(), region.size()) == 0);
  in_child([&] {
    evict(region);
    EXPECT(far_prefetch(region.data(), region.size()) == 0);
    eventually([&] { return is_local(region); });
    check(region, kFirst);
  });
  check_stays_under_pressure(region, kFirst);
}

/// The test halves the budget at the first pause, and restores it at the second.
DRIVEN_CASE(pin_all_that_is_allowed) {
  const Memory region = local_region(paging.budget / 2, kFirst);
  EXPECT(far_pin(region.data(), region.size()) == 0);
  await_pinned(region.size());
  wait_for_the_test();
  paging.budget /= 2;
  eventually([&] { return stats_of().pinned_bytes <= paging.budget / 2; });
  press();
  check_budget();
  EXPECT(!is_local(region));
  wait_for_the_test();
  await_pinned(region.size());
  check(region, kFirst);
}

}  // namespace
}  // namespace far::compat
