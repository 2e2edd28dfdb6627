// What far.h and madvise's hints do to a program's pages, by the kernel's own account.

#include <far.h>

#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "hints";
constexpr std::size_t kSize = 2 * kMiB;
/// Longer than far_stats() can lag.
constexpr useconds_t kFiguresLag = 450'000;

template <typename Condition>
void eventually(Condition holds, Where where = Where::current()) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) fail("%s:%u: never", where.file, where.line);
    usleep(1000);
  }
}

bool is_local(Memory memory) { return resident_pages(memory) == memory.size() / kPage; }
bool is_remote(Memory memory) { return resident_pages(memory) == 0; }

far_stats_t stats_of(far_section_t section = FAR_WHOLE_JOB) {
  far_stats_t stats;
  EXPECT(far_stats(section, &stats, sizeof stats) == 0);
  return stats;
}

void await_pinned(std::size_t size, Where where = Where::current()) {
  eventually([&] { return stats_of().pinned_bytes == size; }, where);
}

/// Returns once fard has taken every earlier hint, and the figures are newer than the call.
far_stats_t fresh_stats() {
  const std::uint64_t phases = stats_of().phases;
  eventually([] { return far_phase("mark") == 0; });
  eventually([&] { return stats_of().phases > phases; });
  return stats_of();
}

Memory local_region(std::size_t size, Pattern pattern) {
  const Memory region = map_far(size);
  fill(region, pattern);
  return region;
}

/// Sends it away by a hint, so that the budget is left empty.
Memory evicted_region(std::size_t size, Pattern pattern) {
  const Memory region = local_region(size, pattern);
  EXPECT(far_evict(region.data(), region.size()) == 0);
  eventually([&] { return is_remote(region); });
  return region;
}

void check_stays_under_pressure(Memory memory, Pattern pattern) {
  remote_region(kSize, kThird);
  press();
  EXPECT(is_local(memory));
  check(memory, pattern);
}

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

CASE(phases_are_counted_and_their_names_checked) {
  std::string longest;
  for (int number = 10; longest.size() < FAR_LONGEST_PHASE_NAME; ++number) {
    longest += std::to_string(number);
  }
  EXPECT(far_phase("load") == 0 && far_phase(longest.c_str()) == 0);
  EXPECT(far_phase((longest + "x").c_str()) == -EINVAL);
  EXPECT(far_phase("") == -EINVAL && far_phase(nullptr) == -EINVAL);
  eventually([] { return stats_of().phases >= 2; });
  usleep(kFiguresLag);
  EXPECT(stats_of().phases == 2);
}

CASE(stats_fill_exactly_the_size_that_is_given) {
  EXPECT(fresh_stats().budget_bytes == paging.budget);
  std::array<far_stats_t, 2> room{};
  std::memset(room.data(), 0xff, sizeof room);
  EXPECT(far_stats(FAR_WHOLE_JOB, room.data(), sizeof(std::uint64_t)) == 0);
  EXPECT(room[0].budget_bytes == paging.budget && room[0].local_bytes == UINT64_MAX);
  EXPECT(far_stats(FAR_WHOLE_JOB, room.data(), sizeof room) == 0);
  EXPECT(room[0].phases == 1 && room[1].budget_bytes == 0 && room[1].phases == 0);
  EXPECT(far_stats(1, room.data(), sizeof room) == -EINVAL);
  EXPECT(far_stats(FAR_WHOLE_JOB, nullptr, 0) == -EINVAL);
}

CASE(ranges_that_are_not_heap_are_harmless) {
  const Memory region = remote_region(kSize, kFirst);
  errno = EDOM;
  for (const auto hint : {far_prefetch, far_pin, far_unpin, far_evict, far_cold}) {
    EXPECT(hint(region.data(), SIZE_MAX) == -EINVAL);
    EXPECT(hint(nullptr, SIZE_MAX) == 0 && hint(region.data(), 0) == 0);
    EXPECT(hint(&region, sizeof(Memory)) == 0 && hint(kGroup, 1) == 0);
  }
  EXPECT(far_discard(nullptr, kPage) == -ENOMEM && errno == EDOM);
  EXPECT(far_alloc(0, 8, 24) == nullptr && errno == EINVAL);
  EXPECT(far_alloc(7, 8, 0) == nullptr && errno == EINVAL);
  EXPECT(far_alloc(0, SIZE_MAX, 0) == nullptr && errno == ENOMEM);
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

DRIVEN_CASE(call_everything_without_a_daemon) {
  const std::size_t size = 4 * kSize;
  const Memory block(static_cast<std::byte*>(far_alloc(far_section("named"), size, kPage)), size);
  fill(block, kFirst);
  // More than the queue would hold.
  for (int round = 0; round < 2000; ++round) {
    for (const auto hint : {far_prefetch, far_pin, far_unpin, far_evict, far_cold}) {
      EXPECT(hint(block.data(), size) == 0);
    }
  }
  const void* address = block.data();
  EXPECT(far_prefetch_batch(&address, 1, size) == 1 && far_phase("alone") == 0);
  EXPECT(far_api_version() == FAR_API_VERSION && stats_of().budget_bytes == 0);
  EXPECT(far_discard(block.data(), kMiB) == 0);
  check(block.first(kMiB), kZeros);
  check(block.subspan(kMiB), kFirst.from(kMiB));
  far_free(block.data());
}

/// The config has a section "named" of 2 MiB, with no rule.
DRIVEN_CASE(allocate_by_name) {
  section_resource named("named");
  EXPECT(named.section() != FAR_DEFAULT_SECTION && far_section("absent") == FAR_DEFAULT_SECTION);
  EXPECT(named == section_resource("named") && named != section_resource("default"));
  const Memory bystander = local_region(kSize, kSecond);
  std::pmr::vector<std::pmr::vector<std::byte>> blocks(&named);
  for (std::size_t size = 64; size <= 8 * kMiB; size *= 2) fill(blocks.emplace_back(size), {size});
  for (std::size_t count = 0; count < 4000; ++count) fill(blocks.emplace_back(1000), {1000});
  // The program's malloc, whichever it is, still pairs with its free.
  std::free(std::malloc(100));
  void* aligned = far_alloc(named.section(), 10, kMiB);
  EXPECT(aligned != nullptr && reinterpret_cast<std::uintptr_t>(aligned) % kMiB == 0);
  far_free(aligned);
  for (std::pmr::vector<std::byte>& block : blocks) check(block, {block.size()});
  fresh_stats();
  const far_stats_t stats = stats_of(named.section());
  EXPECT(stats.budget_bytes == kSize && stats.written_bytes > 16 * kMiB && stats.remote_faults > 0);
  EXPECT(stats_of(FAR_DEFAULT_SECTION).evicted_bytes == 0 && is_local(bystander));
}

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
