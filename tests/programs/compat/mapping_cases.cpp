#include <vector>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "mapping";
/// Neither is a multiple of a huge page, so that moves and cuts fall inside lines.
constexpr std::size_t kSize = 3 * kMiB + 5 * kPage;
constexpr std::size_t kPart = kMiB - 3 * kPage;
constexpr int kMoveTo = MREMAP_MAYMOVE | MREMAP_FIXED;

/// An address for `size` bytes that is seven pages off any alignment.
void* odd_place(std::size_t size) { return &map_far(size + 8 * kPage, PROT_NONE)[7 * kPage]; }

void check_grown(Memory grown) {
  EXPECT(grown.size() == kLarge);
  check(grown.first(kSize), kFirst);
  check(grown.subspan(kSize), kZeros);
  check_still_pages(grown, kSecond);
  check_budget();
}

CASE_BOTH_WAYS(remap_grows_in_place) {
  const Memory room = remote_region(kLarge, kFirst);
  EXPECT(calls.unmap(room.subspan(kSize)) == 0);
  const Memory grown = calls.remap(room.first(kSize), kLarge, 0);
  EXPECT(grown.data() == room.data());
  check_grown(grown);
}

CASE_BOTH_WAYS(remap_shrinks_and_regrows_with_zeros) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory shrunk = calls.remap(region, kPart, 0);
  EXPECT(shrunk.data() == region.data());
  EXPECT(calls.remap(shrunk, kSize, 0).data() == region.data());
  check(shrunk, kFirst);
  check(region.subspan(kPart), kZeros);
  check_still_pages(region, kSecond);
}

CASE_BOTH_WAYS(remap_moves_to_grow) {
  const Memory region = remote_region(kSize + kPage, kFirst);
  EXPECT(calls.remap(region.first(kSize), kLarge, 0).empty() && errno == ENOMEM);
  const Memory grown = calls.remap(region.first(kSize), kLarge, MREMAP_MAYMOVE);
  EXPECT(grown.data() != region.data());
  check_grown(grown);
  check(region.last(kPage), kFirst.from(kSize));
}

CASE_BOTH_WAYS(remap_moves_and_shrinks) {
  const Memory moved = calls.remap(remote_region(kSize, kFirst), kPart, kMoveTo, odd_place(kPart));
  EXPECT(!moved.empty());
  check(moved, kFirst);
  check_still_pages(moved, kSecond);
}

CASE_BOTH_WAYS(remap_that_shrinks_leaves_what_follows_its_target) {
  const Memory region = remote_region(2 * kSize, kFirst);
  // Had all of the source moved, it would reach into itself.
  const Memory target = region.subspan(kSize - 2 * kPart, kPart);
  EXPECT(calls.remap(region.last(kSize), kPart, kMoveTo, target.data()).data() == target.data());
  check(target, kFirst.from(kSize));
  check(region.subspan(kSize - kPart, kPart), kFirst.from(kSize - kPart));

  const Memory hole = remote_region(kSize, kSecond);
  EXPECT(calls.unmap(hole.subspan(kPart)) == 0);
  const Memory source = region.first(kSize - 2 * kPart);
  const Memory moved = calls.remap(source, kPage, kMoveTo, &hole[kPart]);
  // This fault is the pause without which Linux 6.12 makes the growth look like part of the move.
  check(moved, kFirst);
  const Memory grown = calls.remap(moved, kPart, 0);
  EXPECT(grown.data() == &hole[kPart]);
  check(grown.subspan(kPage), kZeros);
}

CASE_BOTH_WAYS(remap_without_unmapping_outlives_a_part_of_its_source) {
  for (const bool head_goes : {false, true}) {
    const Memory region = remote_region(kSize, kFirst);
    const Memory moved = calls.remap(region, kSize, kMoveTo | MREMAP_DONTUNMAP, odd_place(kSize));
    EXPECT(calls.unmap(head_goes ? region.first(kPart) : region.subspan(kPart)) == 0);
    check(moved, kFirst);
  }
}

CASE_BOTH_WAYS(remap_replaces_remote_pages_at_its_target) {
  const Memory target = remote_region(kSize, kSecond);
  const Memory source = map_far(2 * kPart);
  fill(source.first(kPart), kFirst);
  push_out(source);
  EXPECT(calls.remap(source, source.size(), kMoveTo, &target[kPage]).data() == &target[kPage]);
  check(target.first(kPage), kSecond);
  check(target.subspan(kPage, kPart), kFirst);
  check(target.subspan(kPage + kPart, kPart), kZeros);
  check(target.subspan(kPage + 2 * kPart), kSecond.from(kPage + 2 * kPart));
  check_still_pages(target, kThird);
}

CASE_BOTH_WAYS(remap_takes_the_middle_of_a_region) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory moved = calls.remap(region.subspan(kPart, kPart), kPart, kMoveTo, odd_place(kPart));
  EXPECT(!moved.empty());
  check(moved, kFirst.from(kPart));
  check(region.first(kPart), kFirst);
  check(region.subspan(2 * kPart), kFirst.from(2 * kPart));
}

CASE_BOTH_WAYS(remap_without_unmapping_leaves_zeros) {
  for (const int flags : {MREMAP_MAYMOVE | MREMAP_DONTUNMAP, kMoveTo | MREMAP_DONTUNMAP}) {
    const Memory region = remote_region(kSize, kFirst);
    const Memory moved = calls.remap(region, kSize, flags, odd_place(kSize));
    EXPECT(!moved.empty());
    check(region, kZeros);
    check_still_pages(region, kSecond);
    check(moved, kFirst);
    check_still_pages(moved, kThird);
  }
}

CASE_BOTH_WAYS(remap_carries_local_pages_that_can_then_leave) {
  Memory region = remote_region(kSize, kFirst);
  const Meanwhile evicting(press);
  for (std::uint64_t round = 1; round <= 12; ++round) {
    fill(region.first(kPart), {10 + round});
    region = calls.remap(region, kSize, kMoveTo, odd_place(kSize));
    EXPECT(!region.empty());
    if (round % 6 == 0) evict(region);
    check(region.first(kPart), {10 + round});
  }
  check(region.subspan(kPart), kFirst.from(kPart));
}

CASE_BOTH_WAYS(partial_unmap_keeps_the_rest) {
  const Memory region = remote_region(5 * kPart, kFirst);
  const auto part = [&](std::size_t index) { return region.subspan(index * kPart, kPart); };
  for (const std::size_t gone : {0, 2, 4}) {
    EXPECT(calls.unmap(part(gone)) == 0);
    const int flags = kAnonymous | MAP_FIXED_NOREPLACE;
    EXPECT(!calls.map(part(gone).data(), kPart, kReadWrite, flags).empty());
    check(part(gone), kZeros);
  }
  for (const std::size_t kept : {1, 3}) {
    check(part(kept), kFirst.from(kept * kPart));
    check_still_pages(part(kept), kSecond);
  }
}

CASE_BOTH_WAYS(lengths_round_up_to_whole_pages) {
  const Memory region = remote_region(kSize, kFirst);
  EXPECT(calls.advise(region.first(kPage + 1), MADV_DONTNEED) == 0);
  EXPECT(calls.unmap(region.subspan(2 * kPage, 1)) == 0);
  const Memory rest = region.subspan(3 * kPage);
  const Memory moved =
      calls.remap(rest.first(rest.size() - 9), rest.size() - 5, kMoveTo, odd_place(kSize));
  EXPECT(!moved.empty());
  check(region.first(2 * kPage), kZeros);
  check({moved.data(), rest.size()}, kFirst.from(3 * kPage));
}

CASE_BOTH_WAYS(refused_calls_change_nothing) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory unaligned = region.subspan(1);
  EXPECT(calls.unmap(unaligned) == -1 && errno == EINVAL);
  EXPECT(calls.advise(unaligned, MADV_DONTNEED) == -1 && errno == EINVAL);
  EXPECT(calls.advise(unaligned, MADV_WIPEONFORK) == -1 && errno == EINVAL);
  EXPECT(calls.advise(region, MADV_REMOVE) == -1 && errno == EINVAL);
  EXPECT(calls.remap(region, kSize, MREMAP_FIXED, nullptr).empty() && errno == EINVAL);
  EXPECT(calls.remap(region, kSize, kMoveTo, &region[kPage]).empty() && errno == EINVAL);
  EXPECT(calls.map(region.data(), kSize, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE).empty());
  EXPECT(errno == EEXIST);
  EXPECT(calls.map(nullptr, 0, kReadWrite, kAnonymous).empty() && errno == EINVAL);
  EXPECT(calls.map(nullptr, SIZE_MAX - kPage, kReadWrite, kAnonymous).empty() && errno == ENOMEM);
  in_child([&] { check(region, kFirst); });
  check(region, kFirst);
}

CASE_BOTH_WAYS(fixed_mapping_replaces_remote_pages) {
  const Memory region = remote_region(kLarge + 2 * kPart, kFirst);
  const Memory middle = calls.map(&region[kPart], kLarge, kReadWrite, kAnonymous | MAP_FIXED);
  EXPECT(middle.data() == &region[kPart]);
  check(middle, kZeros);
  fill(middle, kSecond);
  // The shim never sees a raw mmap, so that memory stays local.
  if (!calls.raw) push_out(middle);
  check(region.first(kPart), kFirst);
  check(region.last(kPart), kFirst.from(kPart + kLarge));
  check(middle, kSecond);
  if (!calls.raw) check_budget();
}

CASE_BOTH_WAYS(file_mapped_over_remote_pages_shows_the_file) {
  const int file = open_scratch_file();
  EXPECT(write(file, remote_region(kPart, kSecond).data(), kPart) == kPart);
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    const Memory region = remote_region(kSize, kFirst);
    const Memory view = calls.map(region.data(), kPart, kReadWrite, sharing | MAP_FIXED, file);
    EXPECT(!view.empty());
    check(view, kSecond);
    fill(view, kThird);
    press();
    check(view, kThird);
    check(region.subspan(kPart), kFirst.from(kPart));
  }
}

CASE_BOTH_WAYS(queued_eviction_never_takes_a_new_mappings_page) {
  const Memory region = remote_region(kPart, kFirst);
  const Meanwhile evicting(press);
  for (std::uint64_t round = 1; round <= 150; ++round) {
    // The raw mapping is not far memory, so a page taken from it would come back as zeros.
    for (const Calls maker : {kLibc, kRaw}) {
      EXPECT(!maker.map(region.data(), kPart, kReadWrite, kAnonymous | MAP_FIXED).empty());
      check(region.first(kPage), kZeros);
      fill(region, {round});
      usleep(round * 10);
      check(region, {round});
    }
    const Memory brief = map_far(kPart);
    fill(brief, kSecond);
    EXPECT(calls.unmap(brief) == 0);
  }
}

CASE(populated_mapping_reads_zeros_within_the_budget) {
  check(remote_region(kSize, kFirst), kFirst);
  const Memory region = kLibc.map(nullptr, kLarge, kReadWrite, kAnonymous | MAP_POPULATE);
  EXPECT(!region.empty());
  check(region, kZeros);
  check_still_pages(region, kSecond);
  check_budget();
}

CASE(shared_mapping_stays_shared_with_a_child) {
  const Memory region = remote_region(kSize, kFirst);
  const Memory shared = kLibc.map(nullptr, kSize, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  in_child([&] { std::copy(region.begin(), region.end(), shared.begin()); });
  press();
  check(shared, kFirst);
}

CASE(program_break_grows_and_shrinks) {
  const Memory region = remote_region(kSize, kFirst);
  const auto step = static_cast<std::intptr_t>(kSize);
  const Memory pages = whole_pages({static_cast<std::byte*>(sbrk(step)), kSize});
  check_still_pages(pages, kSecond);
  push_out(pages);
  sbrk(-step);
  sbrk(step);
  check(pages, kZeros);
  check(region, kFirst);
}

constexpr std::size_t kTebibyte = kMiB * kMiB;

template <typename Commit>
void commit_a_tebibyte_in_pieces(Commit commit) {
  constexpr std::size_t kPieces = 256;
  const Memory reserved = kLibc.map(nullptr, kTebibyte, PROT_NONE, kAnonymous | MAP_NORESERVE);
  EXPECT(!reserved.empty());
  const auto piece = [&](std::size_t index) {
    return reserved.subspan(index * (kTebibyte / kPieces + kPage), kLarge / kPieces);
  };
  for (std::size_t index = 0; index < kPieces; ++index) {
    commit(piece(index));
    check(piece(index), kZeros);
    fill(piece(index), {index + 1});
  }
  for (std::size_t index = 0; index < kPieces; ++index) evict(piece(index));
  in_child([&] { check(piece(kPieces - 1), {kPieces}); });
  for (std::size_t index = 0; index < kPieces; ++index) check(piece(index), {index + 1});
  check_budget();
  EXPECT(kLibc.unmap(reserved) == 0);
}

CASE_BOTH_WAYS(tebibyte_reservation_is_committed_by_protect) {
  commit_a_tebibyte_in_pieces([&](Memory piece) { EXPECT(calls.protect(piece, kReadWrite) == 0); });
}

CASE(tebibyte_reservation_is_committed_by_fixed_mappings) {
  commit_a_tebibyte_in_pieces([](Memory piece) {
    EXPECT(!kLibc.map(piece.data(), piece.size(), kReadWrite, kAnonymous | MAP_FIXED).empty());
  });
}

CASE_BOTH_WAYS(ten_thousand_regions) {
  std::vector<Memory> regions(10'000);
  for (Memory& region : regions) region = map_far(2 * kPage);
  for (std::size_t index = 0; index < regions.size(); ++index) {
    // Without a gap, the kernel would merge the neighbours into one mapping.
    EXPECT(calls.unmap(regions[index].last(kPage)) == 0);
    regions[index] = regions[index].first(kPage);
    fill(regions[index], {index + 1});
  }
  for (const Memory region : regions) evict(region);
  in_child([&] { check(regions.front(), {1}); });
  for (std::size_t index = 0; index < regions.size(); ++index) check(regions[index], {index + 1});
  check_budget();
  for (const Memory region : regions) EXPECT(calls.unmap(region) == 0);
}

}  // namespace
}  // namespace far::compat
