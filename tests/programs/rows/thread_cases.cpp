// Threads use rows at once, and each sees its own writes whatever the others do to its lines.

#include <cstring>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

template <typename Body>
void on_threads(std::size_t count, Body body) {
  std::vector<std::jthread> threads(count);
  for (std::size_t index = 0; index < count; ++index) threads[index] = std::jthread(body, index);
}

/// The same memory and model, for a thread that keeps to its own bytes of them.
Table view_for(const Table& table, std::size_t thread) {
  Table view = table;
  view.random.seed(thread);
  return view;
}

Offsets own_rows(Table& table, std::size_t count, std::size_t stride, std::size_t offset) {
  Offsets rows = table.any_rows(count, 1);
  for (std::size_t& row : rows) row = row / stride * stride + offset;
  return rows;
}

/// That is twice as many as fard has boxes for.
CASE(sixty_four_threads_gather_and_scatter_at_once) {
  constexpr std::size_t kEach = kPage / 64;
  const Table shared = Table::away(2 * kSize);
  on_threads(64, [&](std::size_t thread) {
    Table table = view_for(shared, thread);
    for (int round = 0; round < 10; ++round) {
      const Offsets rows = own_rows(table, 50, kPage, thread * kEach);
      table.gather(rows, kEach);
      table.scatter(rows, kEach);
      table.gather(rows, kEach);
    }
  });
  shared.load();
  EXPECT(paging.budget == 0 || fresh_stats().line_fetched_bytes > kMiB);
}

CASE(threads_share_lines_while_others_store_to_their_pages) {
  constexpr std::size_t kEach = kLine / 4;
  const Table shared = Table::away(64 * kPage);
  const std::uint64_t before = paging.budget == 0 ? 0 : fresh_stats().line_fetched_bytes;
  std::atomic<int> storers = 2;
  on_threads(4, [&](std::size_t thread) {
    Table table = view_for(shared, thread);
    while (thread < 2 && storers > 0) {
      table.scatter(own_rows(table, 16, kLine, thread * kEach), kEach);
      table.gather(own_rows(table, 64, kLine, thread * kEach), kEach);
    }
    if (thread < 2) return;
    for (int round = 0; round < 300; ++round) {
      for (const std::size_t at : own_rows(table, 8, kLine, thread * kEach)) {
        EXPECT(std::memcmp(&table.memory[at], &table.model[at], kEach) == 0);
        const Pattern pattern{table.random()};
        fill(table.memory.subspan(at, kEach), pattern);
        fill(table.model.subspan(at, kEach), pattern);
      }
      far_evict(table.memory.data(), table.memory.size());
      usleep(1000);
      table.gather(own_rows(table, 64, kLine, thread * kEach), kEach);
    }
    --storers;
  });
  shared.load();
  EXPECT(paging.budget == 0 || fresh_stats().line_fetched_bytes > before + 100 * kLine);
}

/// Such a fork takes no lock, so it may copy the shim's notes of protections in mid-change.
CASE(a_raw_forks_child_gathers_while_another_thread_was_protecting) {
  const Table table(map_far(kPage));
  const Memory striped = map_far(256 * kPage);
  for (const std::size_t at : every(2 * kPage, 128)) {
    EXPECT(kLibc.protect(striped.subspan(at, kPage), PROT_NONE) == 0);
  }
  const Meanwhile protector([&] { kLibc.protect(striped.first(kPage), PROT_NONE); });
  for (int round = 0; round < 200; ++round) {
    const auto gather = [&] {
      const void* row = table.memory.data();
      std::byte byte{};
      alarm(30);
      EXPECT(far_gather(&row, 1, 1, &byte) == 0 && byte == table.model[0]);
    };
    in_child(gather, kRaw);
  }
}

/// A line that is on its way into the cache must not undo a scatter that has returned.
CASE(a_gather_sees_what_another_thread_has_finished_scattering) {
  constexpr std::size_t kRows = 512;
  const Memory memory = map_far(kRows * kPage);
  const std::vector<void*> rows = addresses_in(memory, every(kPage, kRows));
  fill(memory, kFirst);
  for (void* row : rows) std::memset(row, 0, sizeof(std::uint64_t));
  send_away(memory);
  std::atomic<std::uint64_t> finished = 0;
  const Meanwhile reader([&] {
    std::array<std::uint64_t, kRows> seen;
    const std::uint64_t least = finished;
    EXPECT(far_gather(rows.data(), kRows, sizeof seen[0], seen.data()) == 0);
    for (const std::uint64_t version : seen) EXPECT(version >= least);
  });
  for (std::uint64_t version = 1; version <= 200; finished = version++) {
    const std::vector<std::uint64_t> versions(kRows, version);
    EXPECT(far_scatter(rows.data(), kRows, sizeof version, versions.data()) == 0);
  }
  EXPECT(paging.budget == 0 || is_remote(memory));
}

}  // namespace
}  // namespace far::compat::rows
