
#include <sys/time.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "advice";
constexpr std::size_t kPart = kMiB - 3 * kPage;
constexpr std::size_t kSize = 3 * kPart;
/// MADV_COLLAPSE, which Debian 12's headers lack.
constexpr int kCollapse = 25;

Memory middle_of(Memory region) { return region.subspan(kPart, kPart); }

void check_ends(Memory region, Where where = Where::current()) {
  check(region.first(kPart), kFirst, where);
  check(region.last(kPart), kFirst.from(2 * kPart), where);
}

CASE_BOTH_WAYS(discarded_pages_read_as_zeros) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(calls.advise(middle_of(region), MADV_DONTNEED) == 0);
  in_child([&] { check(middle_of(region), kZeros); });
  check(middle_of(region), kZeros);
  push_out(region);
  check(middle_of(region), kZeros);
  check_ends(region);
  check_still_pages(region, kSecond);
}

CASE_BOTH_WAYS(discard_spans_a_hole) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(calls.unmap(region.subspan(kPart, kPage)) == 0);
  EXPECT(calls.advise(region, MADV_DONTNEED) == -1 && errno == ENOMEM);
  check(region.first(kPart), kZeros);
  check(region.subspan(kPart + kPage), kZeros);
}

CASE_BOTH_WAYS(discard_racing_with_eviction_never_revives_old_bytes) {
  const Memory region = remote_region(kLarge / 2, kFirst);
  const Meanwhile evicting(press);
  // By the time that a part comes round again, it is about to be evicted or just has been.
  for (std::uint64_t parts = 2; parts <= 16; ++parts) {
    for (std::uint64_t index = 0; index < parts; ++index) {
      const Memory part = region.subspan(index * kMiB / 2, kMiB / 2);
      EXPECT(calls.advise(part, MADV_DONTNEED) == 0);
      check(part, kZeros);
      fill(part, {parts});
    }
  }
  check(region.first(kLarge / 4).last(kMiB / 2), {16});
  check_budget();
}

CASE_BOTH_WAYS(discard_racing_with_a_fetch_never_hangs) {
  const Memory region = remote_region(kSize, kFirst);
  const Meanwhile reading([&] {
    for (std::size_t at = 0; at < kSize; at += kPage) {
      [[maybe_unused]] const std::byte touched = *static_cast<volatile std::byte*>(&region[at]);
    }
  });
  for (std::uint64_t round = 1; round <= 60; ++round) {
    EXPECT(calls.advise(region, MADV_DONTNEED) == 0);
    check(region, kZeros);
    fill(region, {round});
    if (round % 20 == 0) press();
    check(region, {round});
  }
}

CASE_BOTH_WAYS(freed_pages_hold_their_last_bytes_or_zeros) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory freed = middle_of(region);
  fill(freed, kSecond);
  EXPECT(calls.advise(freed, MADV_FREE) == 0);
  press();
  for (std::size_t at = 0; at < freed.size(); at += kPage) {
    const Memory page = freed.subspan(at, kPage);
    EXPECT(holds(page, kSecond.from(at)) || holds(page, kZeros));
  }
  check_ends(region);
}

CASE_BOTH_WAYS(writes_after_a_free_are_kept_and_can_leave) {
  const Memory region = remote_region(kLarge, kFirst);
  for (std::size_t at = 0; at < kLarge; at += kMiB) {
    const Memory part = region.subspan(at, kMiB);
    // Half of it is local, and survives the call without another fault.
    fill(part.first(kMiB / 2), kSecond);
    EXPECT(calls.advise(part, MADV_FREE) == 0);
    fill(part, kThird.from(at));
  }
  push_out(region);
  check(region, kThird);
  check_budget();
}

sigjmp_buf after_violation;

template <typename Access>
bool violates(Access access) {
  std::signal(SIGSEGV, [](int) { siglongjmp(after_violation, 1); });
  const bool violated = sigsetjmp(after_violation, 1) != 0;
  if (!violated) access();
  std::signal(SIGSEGV, SIG_DFL);
  return violated;
}

CASE_BOTH_WAYS(read_only_pages_are_fetched_and_refuse_writes) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(calls.protect(middle_of(region), PROT_READ) == 0);
  EXPECT(violates([&] { fill(middle_of(region), kSecond); }));
  check(region, kFirst);
  evict(region.first(kPart));
  evict(region.last(kPart));
  check(region, kFirst);
  EXPECT(calls.protect(region, kReadWrite) == 0);
  check_still_pages(region, kSecond);
}

CASE_BOTH_WAYS(inaccessible_pages_keep_their_bytes) {
  const Memory region = remote_region(kSize, kFirst);
  check(region.first(kPart), kFirst);
  EXPECT(calls.protect(region, PROT_NONE) == 0);
  EXPECT(violates([&] { check(region.last(kPart), kZeros); }));
  press();
  EXPECT(calls.protect(region, kReadWrite) == 0);
  push_out(region);
  check(region, kFirst);
}

CASE_BOTH_WAYS(lines_are_fetched_and_evicted_across_protection_splits) {
  const Memory region = remote_region(kSize, kFirst);
  for (std::size_t at = 0; at < kSize; at += 3 * kPage) {
    EXPECT(calls.protect(region.subspan(at, kPage), PROT_READ) == 0);
  }
  check(region, kFirst);
  for (std::size_t at = 0; at < kSize; at += 3 * kPage) {
    evict(region.subspan(at + kPage, 2 * kPage));
  }
  check(region, kFirst);
}

CASE(generated_code_runs_after_it_was_remote) {
  const Memory region = map_far(kPart);
#if defined(__x86_64__)
  const std::array<std::uint8_t, 6> return_42{0xb8, 42, 0, 0, 0, 0xc3};
#else
  const std::array<std::uint32_t, 2> return_42{0x52800540, 0xd65f03c0};
#endif
  std::ranges::copy(std::as_bytes(std::span(return_42)), region.begin());
  evict(region);
  EXPECT(kLibc.protect(region, PROT_READ | PROT_EXEC) == 0);
  EXPECT(reinterpret_cast<int (*)()>(region.data())() == 42);
}

CASE_BOTH_WAYS(locked_pages_come_back_and_stay_until_unlocked) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory locked = middle_of(region);
  EXPECT(calls.lock(locked) == 0);
  EXPECT(resident_pages(locked) == kPart / kPage);
  check(region, kFirst);
  evict(region.first(kPart));
  evict(region.last(kPart));
  EXPECT(resident_pages(locked) == kPart / kPage);
  EXPECT(calls.advise(locked, MADV_DONTNEED) == -1 && errno == EINVAL);
  EXPECT(calls.unlock(locked) == 0);
  push_out(region);
  check(region, kFirst);
}

CASE_BOTH_WAYS(pages_locked_on_fault_stay_once_touched) {
  const Memory region = remote_region(kPart, kFirst);
  EXPECT(calls.lock(region, MLOCK_ONFAULT) == 0);
  check(region, kFirst);
  press();
  EXPECT(resident_pages(region) == kPart / kPage);
  check(region, kFirst);
}

void check_grown_and_locked(Memory grown, Where where = Where::current()) {
  check(grown.first(kPart), kFirst, where);
  check(grown.last(kPart), kZeros, where);
  press();
  EXPECT(resident_pages(grown) == 2 * kPart / kPage);
}

CASE_BOTH_WAYS(a_locked_mapping_moves_to_grow) {
  for (const unsigned lock_flags : {0U, MLOCK_ONFAULT}) {
    // The last page keeps it from growing in place.
    const Memory region = remote_region(kPart + kPage, kFirst).first(kPart);
    EXPECT(calls.lock(region, lock_flags) == 0);
    const Memory grown = calls.remap(region, 2 * kPart, MREMAP_MAYMOVE);
    EXPECT(!grown.empty() && grown.data() != region.data());
    EXPECT(calls.raw || lock_flags != 0 || resident_pages(grown.last(kPart)) == kPart / kPage);
    check_grown_and_locked(grown);
    EXPECT(calls.unmap(grown) == 0);
  }
}

CASE_BOTH_WAYS(a_locked_mapping_grows_beside_a_reader_that_takes_signals) {
  const Memory region = remote_region(kPart + kPage, kFirst).first(kPart);
  const Memory other = remote_region(kLarge, kSecond);
  EXPECT(calls.lock(region) == 0);
  EXPECT(signal(SIGALRM, [](int) {}) != SIG_ERR);
  const Meanwhile reader([other] { check(other, kSecond); });
  sigset_t alarms;
  sigemptyset(&alarms);
  sigaddset(&alarms, SIGALRM);
  EXPECT(pthread_sigmask(SIG_BLOCK, &alarms, nullptr) == 0);
  const itimerval often{{.tv_usec = 500}, {.tv_usec = 500}};
  EXPECT(setitimer(ITIMER_REAL, &often, nullptr) == 0);
  const Memory grown = calls.remap(region, 2 * kPart, MREMAP_MAYMOVE);
  alarm(0);
  check_grown_and_locked(grown);
}

CASE_BOTH_WAYS(a_locked_mapping_grows_over_remote_pages) {
  const Memory region = remote_region(kPart, kFirst);
  const Memory target = remote_region(2 * kPart, kSecond);
  const Memory bystander = remote_region(kPart + kPage, kThird).first(kPart);
  EXPECT(calls.lock(region) == 0 && calls.lock(bystander) == 0);
  const Memory grown =
      calls.remap(region, target.size(), MREMAP_MAYMOVE | MREMAP_FIXED, target.data());
  EXPECT(grown.data() == target.data());
  check_grown_and_locked(grown);

  // Only a mapping that is still locked in full is filled as it grows.
  EXPECT(calls.unmap({bystander.data() + kPart, kPage}) == 0);
  const Memory longer = calls.remap(bystander, kPart + kPage, 0);
  EXPECT(resident_pages(longer) == kPart / kPage + 1);
}

CASE_BOTH_WAYS(lock_all_brings_everything_back_until_unlocked) {
  const Memory region = remote_region(kLarge, kFirst);
  EXPECT(calls.lock_all(MCL_CURRENT | MCL_FUTURE) == 0);
  const Memory later = map_far(kSize);
  EXPECT(resident_pages(region) == kLarge / kPage);
  EXPECT(resident_pages(later) == kSize / kPage);
  fill(later, kSecond);
  check(region, kFirst);
  EXPECT(calls.unlock_all() == 0);
  evict(later);
  push_out(region);
  check(region, kFirst);
  check(later, kSecond);
  // Locking also filled every stack and table outside the heap, so only the heap is counted.
  EXPECT(paging.budget == 0 || resident_pages(region) * kPage <= paging.budget);
}

CASE_BOTH_WAYS(locking_future_mappings_leaves_older_ones_far) {
  const Memory older = remote_region(kLarge, kFirst);
  EXPECT(calls.lock_all(MCL_FUTURE) == 0);
  const Memory later = map_far(kPart);
  fill(later, kSecond);
  check(older, kFirst);
  check_still_pages(older, kThird);
  EXPECT(resident_pages(later) == kPart / kPage);
  check(later, kSecond);
  check_budget();
}

CASE_BOTH_WAYS(huge_page_advice_keeps_bytes_and_budget) {
  const Memory region = map_far(kLarge);
  EXPECT(calls.advise(region, MADV_HUGEPAGE) == 0);
  check_still_pages(region, kFirst);
  check_budget();
  EXPECT(calls.advise(region.subspan(kPart, kSize), MADV_NOHUGEPAGE) == 0);
  check(region, kFirst);
  check_still_pages(region, kSecond);
  check_budget();
}

CASE_BOTH_WAYS(collapsing_never_fills_remote_pages_with_zeros) {
  const Memory region = remote_region(8 * kMiB, kFirst);
  EXPECT(calls.advise(region, MADV_HUGEPAGE) == 0);
  for (std::size_t at = 0; at < region.size(); at += kMiB) {
    check(region.subspan(at, kPage), kFirst.from(at));
  }
  // The kernel is free to refuse a collapse, so only the bytes are checked.
  calls.advise(region, kCollapse);
  check(region, kFirst);
  calls.advise(region, kCollapse);
  push_out(region);
  check(region, kFirst);
}

CASE_BOTH_WAYS(hints_change_no_bytes) {
  const std::array hints{MADV_WILLNEED,      MADV_COLD,           MADV_PAGEOUT,  MADV_SEQUENTIAL,
                         MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_DONTDUMP, MADV_RANDOM};
  const Memory region = remote_region(hints.size() * kPart, kFirst);
  for (std::size_t index = 0; index < hints.size(); ++index) {
    EXPECT(calls.advise(region.subspan(index * kPart, kPart), hints[index]) == 0);
  }
  check(region, kFirst);
  check_still_pages(region, kSecond);
}

}  // namespace
}  // namespace far::compat
