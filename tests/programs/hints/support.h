// What the cases of hints share. They judge pages by the kernel's own account.

#pragma once

#include <far.h>

#include <chrono>

#include "tests/programs/compat/cases.h"

namespace far::compat {

inline constexpr const char* kGroup = "hints";
inline constexpr std::size_t kSize = 2 * kMiB;
/// Longer than far_stats() can lag.
inline constexpr useconds_t kFiguresLag = 450'000;

template <typename Condition>
void eventually(Condition holds, Where where = Where::current()) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) fail("%s:%u: never", where.file, where.line);
    usleep(1000);
  }
}

inline bool is_local(Memory memory) { return resident_pages(memory) == memory.size() / kPage; }
inline bool is_remote(Memory memory) { return resident_pages(memory) == 0; }

inline far_stats_t stats_of(far_section_t section = FAR_WHOLE_JOB) {
  far_stats_t stats;
  EXPECT(far_stats(section, &stats, sizeof stats) == 0);
  return stats;
}

inline void await_pinned(std::size_t size, Where where = Where::current()) {
  eventually([&] { return stats_of().pinned_bytes == size; }, where);
}

/// Returns once fard has taken every earlier hint, and the figures are newer than the call.
inline far_stats_t fresh_stats() {
  const std::uint64_t phases = stats_of().phases;
  eventually([] { return far_phase("mark") == 0; });
  eventually([&] { return stats_of().phases > phases; });
  return stats_of();
}

inline Memory local_region(std::size_t size, Pattern pattern) {
  const Memory region = map_far(size);
  fill(region, pattern);
  return region;
}

/// Sends it away by a hint, so that the budget is left empty.
inline Memory evicted_region(std::size_t size, Pattern pattern) {
  const Memory region = local_region(size, pattern);
  EXPECT(far_evict(region.data(), region.size()) == 0);
  eventually([&] { return is_remote(region); });
  return region;
}

inline void check_stays_under_pressure(Memory memory, Pattern pattern) {
  remote_region(kSize, kThird);
  press();
  EXPECT(is_local(memory));
  check(memory, pattern);
}

}  // namespace far::compat
