// What the cache of lines fetches, and how much room it takes.

#include <fstream>
#include <string>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

Memory away_region(Memory memory) {
  fill(memory, kFirst);
  send_away(memory);
  return memory;
}

Offsets any_lines(Memory memory, std::size_t count, std::mt19937_64& random) {
  Offsets lines(count);
  for (std::size_t& line : lines) line = random() % (memory.size() / kLine) * kLine;
  return lines;
}

/// Gathers from all over, until `is_enough`.
template <typename Condition>
void gather_until(Memory memory, Condition is_enough, Where where = Where::current()) {
  std::mt19937_64 random(getpid());
  const auto gather_some = [&] {
    gather_pattern(memory, any_lines(memory, 2000, random), kFirst);
    return is_enough();
  };
  eventually(gather_some, where);
}

void grow_cache_to(Memory memory, std::size_t size, Where where = Where::current()) {
  gather_until(
      memory, [&] { return stats_of().line_cache_bytes >= size; }, where);
}

std::size_t kernels_count(const std::string& file, const std::string& field) {
  std::ifstream text("/proc/" + file);
  std::size_t kib = 0;
  for (std::string word; text >> word && word != field;) {
  }
  EXPECT(static_cast<bool>(text >> kib));
  return kib * 1024;
}

/// The cache is shared with fard, and so is not anonymous.
std::size_t shared_bytes(pid_t process = getpid()) {
  return kernels_count(std::to_string(process) + "/status", "RssShmem:");
}

void check_budget_with_caches(std::initializer_list<pid_t> processes,
                              Where where = Where::current()) {
  // The channel with its boxes, stacks and libraries' data.
  constexpr std::size_t kOverhead = 6 * kMiB;
  const auto fits = [&] {
    std::size_t used = 0;
    for (const pid_t process : processes) {
      used += kernels_count(std::to_string(process) + "/smaps_rollup", "Pss_Anon:");
      used += shared_bytes(process);
    }
    return used <= paging.budget + kOverhead * processes.size();
  };
  eventually(fits, where);
}

DRIVEN_CASE(a_gather_fetches_only_its_lines_and_only_once) {
  const Memory memory = away_region(map_far(kLarge));
  grow_cache_to(memory.subspan(0, kLarge / 2), 8 * kMiB);
  const Memory fresh = memory.subspan(kLarge / 2);
  const far_stats_t before = fresh_stats();
  for (int pass = 0; pass < 3; ++pass)
    gather_pattern(fresh, every(kPage, 1000), kFirst.from(kLarge / 2));
  const far_stats_t after = fresh_stats();
  const std::uint64_t fetched = after.line_fetched_bytes - before.line_fetched_bytes;
  EXPECT(fetched >= 1000 * kLine && fetched <= 1050 * kLine);
  EXPECT(after.fetched_bytes - before.fetched_bytes == fetched);
  EXPECT(after.remote_faults == before.remote_faults && is_remote(memory));
}

DRIVEN_CASE(a_prefetch_brings_the_lines_of_the_next_gather_and_no_page) {
  const Memory memory = away_region(map_far(kLarge));
  grow_cache_to(memory.subspan(0, kLarge / 2), 8 * kMiB);
  const Memory fresh = memory.subspan(kLarge / 2);
  const Offsets rows = every(kPage, 300);
  const std::uint64_t all = fresh_stats().line_fetched_bytes + rows.size() * kLine;
  EXPECT(far_prefetch_batch(addresses_in(fresh, rows).data(), rows.size(), kLine) == rows.size());
  eventually([&] { return stats_of().line_fetched_bytes >= all; });
  gather_pattern(fresh, rows, kFirst.from(kLarge / 2));
  EXPECT(fresh_stats().line_fetched_bytes == all && is_remote(memory));
}

/// Gathers the same lines again and again, with others that are used once in between. Prints what
/// each of the sections "a", "b" and "c" fetched of the former in the end, as a part of them.
void report_misses(std::size_t hot_lines, std::size_t scanned_lines) {
  constexpr std::array kSections{"a", "b", "c"};
  constexpr std::size_t kPasses = 5;
  constexpr std::size_t kHotPart = 4 * kMiB;
  std::array<Memory, 3> tables;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    tables[index] = away_region(allocate_in(kSections[index], 28 * kMiB));
  }
  std::mt19937_64 random(1);
  const Offsets hot = any_lines(tables[0].first(kHotPart), hot_lines, random);
  std::size_t scans = 0;
  const auto use = [&](std::size_t passes) {
    for (std::size_t pass = 0; pass < passes; ++pass) {
      // A pass takes one line of each page, and another than the earlier passes.
      Offsets scanned = every(kPage, scanned_lines);
      for (std::size_t& line : scanned) line += kHotPart + scans * kLine;
      ++scans;
      for (const Memory table : tables) {
        for (const Offsets& rows : {hot, hot, scanned}) gather_pattern(table, rows, kFirst);
      }
    }
    fresh_stats();
    std::array<double, 3> lines{};
    for (std::size_t index = 0; index < tables.size(); ++index) {
      lines[index] =
          static_cast<double>(stats_of(far_section(kSections[index])).line_fetched_bytes) / kLine;
    }
    return lines;
  };
  // The caches reach their full size.
  for (int round = 0; round < 20; ++round) {
    for (const Memory table : tables) gather_pattern(table, any_lines(table, 2000, random), kFirst);
  }
  const auto before = use(2 * kPasses);
  const auto after = use(kPasses);
  for (std::size_t index = 0; index < tables.size(); ++index) {
    say("%f", ((after[index] - before[index]) / kPasses - static_cast<double>(scanned_lines)) /
                  static_cast<double>(hot_lines));
  }
}

DRIVEN_CASE(loop_over_a_mebibyte_of_lines) { report_misses(4096, 0); }
DRIVEN_CASE(mix_hot_lines_with_a_scan) { report_misses(1500, 6000); }

/// The test shrinks the budget to 8 MiB at the pause.
DRIVEN_CASE(the_cache_takes_its_room_from_pages_and_shrinks_with_the_budget) {
  const Memory memory = away_region(map_far(2 * kLarge));
  const Memory pages = local_region(kLarge * 7 / 8, kSecond);
  grow_cache_to(memory, kLarge * 3 / 4);
  EXPECT(shared_bytes() >= kLarge * 3 / 4);
  check_budget_with_caches({getpid()});
  wait_for_the_test();
  paging.budget = 8 * kMiB;
  check_budget_with_caches({getpid()});
  gather_until(memory, [] { return stats_of().line_cache_bytes <= paging.budget; });
  check(pages, kSecond);
}

DRIVEN_CASE(a_family_shares_one_budget_for_its_caches) {
  const Memory memory = away_region(map_far(2 * kLarge));
  grow_cache_to(memory, kLarge * 3 / 4);
  const Gate has_cache;
  const Gate may_end;
  const pid_t child = start_child([&] {
    gather_until(memory, [] { return shared_bytes() >= kLarge * 5 / 8; });
    has_cache.open();
    may_end.wait();
  });
  has_cache.wait();
  check_budget_with_caches({getpid(), child});
  may_end.open();
  expect_success(child);
  // The child's room comes back.
  gather_until(memory, [] { return shared_bytes() >= kLarge * 3 / 4; });
  check_budget_with_caches({getpid()});
}

/// The test gives it a budget of 256 MiB.
DRIVEN_CASE(mlockall_does_not_fill_the_room_that_the_cache_may_grow_into) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  EXPECT(kLibc.lock_all(MCL_CURRENT) == 0);
  EXPECT(shared_bytes() < 96 * kMiB);
  table.gather(rows, 300);
  EXPECT(kLibc.unlock_all() == 0);
  send_away(table.memory);
  table.use_by_lines();
  table.load();
}

DRIVEN_CASE(a_pin_takes_room_from_the_cache) {
  const Memory memory = away_region(map_far(2 * kLarge));
  grow_cache_to(memory, kLarge * 7 / 8);
  const Memory pinned = memory.first(kLarge / 2);
  EXPECT(far_pin(pinned.data(), pinned.size()) == 0);
  eventually([&] { return is_local(pinned); });
  check_budget_with_caches({getpid()});
}

DRIVEN_CASE(pages_win_their_room_back) {
  const Memory memory = away_region(map_far(2 * kLarge));
  grow_cache_to(memory, kLarge * 3 / 4);
  const Memory pages = memory.first(kLarge * 3 / 4);
  eventually([&] { return check(pages, kFirst), is_local(pages); });
  EXPECT(fresh_stats().line_cache_bytes <= kLarge / 4);
  check_budget_with_caches({getpid()});
}

}  // namespace
}  // namespace far::compat::rows
