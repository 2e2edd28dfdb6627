// far.h's arguments, figures and allocation by section.

#include <cstring>
#include <string>
#include <vector>

#include "tests/programs/hints/support.h"

namespace far::compat {
namespace {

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

}  // namespace
}  // namespace far::compat
