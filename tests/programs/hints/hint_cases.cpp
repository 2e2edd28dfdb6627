// What far.h's and madvise's hints fetch, evict and discard.

#include <vector>

#include "tests/programs/hints/support.h"

namespace far::compat {
namespace {

template <typename Hint>
void check_prefetches(Hint hint) {
  const Memory region = evicted_region(kSize, kFirst);
  const Memory middle = region.subspan(10 * kPage, 300 * kPage);
  EXPECT(hint(middle) == 0);
  eventually([&] { return is_local(middle); });
  EXPECT(resident_pages(region) == 300);
  check(region, kFirst);
}

CASE(prefetch_brings_a_range_and_no_more) {
  // Every page that it touches counts.
  check_prefetches([](Memory part) { return far_prefetch(&part[kPage - 1], part.size() - kPage); });
}

CASE(willneed_prefetches) {
  check_prefetches([](Memory part) { return kLibc.advise(part, MADV_WILLNEED); });
}

CASE(posix_willneed_prefetches_and_posix_dontneed_keeps) {
  check_prefetches([](Memory part) {
    return posix_madvise(part.data(), part.size(), POSIX_MADV_DONTNEED) +
           posix_madvise(part.data(), part.size(), POSIX_MADV_WILLNEED);
  });
}

CASE(a_batch_brings_scattered_pages) {
  const Memory region = evicted_region(kLarge, kFirst);
  std::vector<const void*> addresses;
  for (std::size_t page = 0; page < 300; ++page) {
    addresses.push_back(&region[(page * 7919 % 2000 * 4 + 1) * kPage - 4]);
  }
  EXPECT(far_prefetch_batch(addresses.data(), addresses.size(), 8) == addresses.size());
  eventually([&] { return resident_pages(region) == 600; });
  check(region, kFirst);
}

CASE(prefetching_more_than_fits_keeps_the_start_and_the_budget) {
  const Memory region = evicted_region(kLarge, kFirst);
  local_region(paging.budget, kSecond);
  EXPECT(far_prefetch(region.data(), region.size()) == 0);
  eventually([&] { return is_local(region.first(paging.budget / 2)); });
  fresh_stats();
  EXPECT(is_local(region.first(paging.budget / 2)) && is_remote(region.subspan(paging.budget)));
  check_budget();
}

template <typename Hint>
void check_evicts(Hint hint) {
  const Memory region = local_region(kSize, kFirst);
  const Memory middle = region.subspan(10 * kPage, 300 * kPage);
  EXPECT(hint(middle) == 0);
  eventually([&] { return is_remote(middle); });
  EXPECT(resident_pages(region) == kSize / kPage - 300);
  check(region, kFirst);
}

CASE(evict_sends_a_range_away_with_room_to_spare) {
  check_evicts([](Memory part) { return far_evict(part.data(), part.size()); });
}

CASE(a_prefetch_catches_pages_on_their_way_out) {
  const Memory region = local_region(kSize, kFirst);
  for (useconds_t pause = 0; pause < 2000; pause += 100) {
    EXPECT(far_evict(region.data(), region.size()) == 0);
    usleep(pause);
    EXPECT(far_prefetch(region.data(), region.size()) == 0);
    usleep(5000);
    eventually([&] { return is_local(region); });
  }
  check(region, kFirst);
}

/// So much that the eviction has to wait for the evictor, with the prefetch queued behind it.
DRIVEN_CASE(prefetch_the_end_of_a_long_eviction) {
  const Memory region = local_region(2 * kLarge, kFirst);
  const Memory tail = region.last(kMiB);
  EXPECT(far_evict(region.data(), region.size()) == 0);
  EXPECT(far_prefetch(tail.data(), tail.size()) == 0);
  eventually([&] { return is_remote(region.first(region.size() - kMiB)); });
  fresh_stats();
  eventually([&] { return is_local(tail); });
  check(region, kFirst);
}

CASE(pageout_evicts) {
  check_evicts([](Memory part) { return kLibc.advise(part, MADV_PAGEOUT); });
}

/// The newer of two regions would otherwise be the last to go.
template <typename Hint>
void check_goes_first(Hint hint) {
  const Memory older = local_region(kSize, kFirst);
  const Memory newer = local_region(3 * kMiB, kSecond);
  EXPECT(hint(newer) == 0);
  fresh_stats();
  EXPECT(is_local(newer));
  const Memory more = map_far(paging.budget);
  for (std::size_t at = 0; resident_pages(newer) > kMiB / kPage; at += kPage) {
    EXPECT(at < more.size());
    more[at] = {};
  }
  EXPECT(is_local(older));
  check(newer, kSecond);
}

CASE(cold_pages_go_first) {
  check_goes_first([](Memory part) { return far_cold(part.data(), part.size()); });
}

CASE(madv_cold_pages_go_first) {
  check_goes_first([](Memory part) { return kLibc.advise(part, MADV_COLD); });
}

CASE(the_hints_of_a_raw_child_do_not_reach_its_parent) {
  const Memory region = local_region(kSize, kFirst);
  in_child([&] { EXPECT(far_evict(region.data(), region.size()) == 0); }, kRaw);
  EXPECT(fresh_stats().evicted_bytes == 0 && is_local(region));
}

CASE(discard_zeroes_whole_pages_and_writes_nothing) {
  const Memory region = evicted_region(kSize, kFirst);
  // A page that a prefetch had in hand would keep its content.
  EXPECT(kLibc.advise(region, MADV_RANDOM) == 0);
  fresh_stats();
  fill(region.first(kMiB), kFirst);
  const std::uint64_t written = fresh_stats().written_bytes;
  const Memory inside = region.subspan(kPage, kSize - 2 * kPage);
  fill(inside.first(kMiB / 2), kSecond);
  EXPECT(is_remote(region.last(kMiB)));
  EXPECT(far_discard(&region[1], kSize - 2) == 0);
  fresh_stats();
  check(inside, kZeros);
  check(region.first(kPage), kFirst);
  check(region.last(kPage), kFirst.from(kSize - kPage));
  EXPECT(far_evict(region.data(), region.size()) == 0);
  eventually([&] { return is_remote(region); });
  EXPECT(fresh_stats().written_bytes == written);
}

std::uint64_t prefetched_by_a_scan(Memory region) {
  const std::uint64_t before = fresh_stats().prefetched_bytes;
  check(region, kFirst);
  return fresh_stats().prefetched_bytes - before;
}

CASE(random_advice_stops_prefetch_until_normal_advice) {
  const Memory region = evicted_region(kSize, kFirst);
  EXPECT(kLibc.advise(region, MADV_RANDOM) == 0);
  EXPECT(prefetched_by_a_scan(region.first(kMiB)) == 0);
  EXPECT(kLibc.advise(region, MADV_NORMAL) == 0);
  EXPECT(prefetched_by_a_scan(region) > kMiB / 2);
}

CASE(sequential_advice_reads_ahead_at_once_and_spares_other_pages) {
  // Given before the heap is attached, unless FAR_MIN_HEAP is zero.
  const Memory region = map_far(4 * kSize);
  EXPECT(kLibc.advise(region, MADV_SEQUENTIAL) == 0);
  fresh_stats();
  fill(region, kFirst);
  EXPECT(far_evict(region.data(), region.size()) == 0);
  eventually([&] { return is_remote(region); });
  const Memory other = local_region(kSize, kSecond);
  check(region.first(8), kFirst);
  eventually([&] { return resident_pages(region) >= 64; });
  check(region, kFirst);
  check(region, kFirst);
  EXPECT(is_local(other));
}

}  // namespace
}  // namespace far::compat
