// Gathers and scatters copy what a loop of memcpy would.

#include <cstring>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

/// The test runs it with every size of line.
DRIVEN_CASE(rows_may_straddle_lines_and_pages) {
  Table table = Table::away();
  for (const std::size_t size : {1, 7, 64, 100, 256, 1000}) {
    Offsets rows = table.any_rows(300, size);
    rows.insert(rows.end(),
                {0, kSize - size, 9 * kPage - 1, 7 * kPage - size / 2, 5 * kPage - size});
    table.gather_by_lines(rows, size);
    table.scatter_by_lines(rows, size);
    table.gather_by_lines(rows, size);
    table.gather_by_lines(table.any_rows(300, size), size);
  }
  table.load();
}

CASE(a_row_that_starts_in_a_local_page_goes_on_by_lines) {
  Table table = Table::away();
  Offsets rows = every(4 * kPage, 100);
  for (std::size_t& row : rows) {
    EXPECT(table.memory[row] == table.model[row]);
    row += kPage - 50;
  }
  table.scatter_by_lines(rows, 100);
  table.gather_by_lines(rows, 100);
  EXPECT(paging.budget == 0 || (fresh_stats(), resident_pages(table.memory) == rows.size()));
}

CASE(rows_may_be_huge) {
  Table table = Table::away(2 * kSize);
  for (const std::size_t size : {kPage / 2 + 1, kPage, 3 * kPage + 5, kSize + 1}) {
    const Offsets rows = table.any_rows(size > kMiB ? 2 : 100, size);
    table.use_by_lines();
    table.gather(rows, size);
    send_away(table.memory);
    table.use_by_lines();
    table.scatter(rows, size);
    table.gather(table.any_rows(1000, 100), 100);
    send_away(table.memory);
  }
  table.load();
}

CASE(a_batch_may_be_huge) {
  Table table = Table::away(2 * kSize);
  const Offsets rows = table.any_rows(50'000, 24);
  table.scatter_by_lines(rows, 24);
  table.gather_by_lines(rows, 24);
  table.load();
}

CASE(the_last_of_overlapping_rows_wins) {
  Table table = Table::away();
  Offsets rows = table.any_rows(3000, 100);
  for (std::size_t& row : rows) row = row / kPage % 64 * kPage + row % 3 * 70;
  table.scatter_by_lines(rows, 100);
  // For many rows with so many scatters each, fard would rather fetch the pages.
  rows.resize(100);
  table.gather_by_lines(rows, 100);
  table.load();
}

/// fard takes only so many writes to one page, and none that fill most of it.
CASE(the_last_row_wins_where_a_page_comes_in_midway) {
  Table table = Table::away();
  table.use_by_lines();
  table.scatter(Offsets(3000, 5 * kPage + 8), 100);
  Offsets rows{9 * kPage + 700, 20 * kPage};
  for (const std::size_t at : every(kLine, 16)) rows.push_back(9 * kPage + at);
  rows.insert(rows.end(), {30 * kPage, 9 * kPage + 300});
  table.scatter(rows, kLine);
  table.gather(rows, kLine);
  table.load();
}

CASE(the_buffer_may_overlap_the_rows) {
  Table table = Table::away();
  constexpr std::size_t kBuffer = 8 * kPage;
  // The later rows are places that the earlier ones have just filled.
  const Offsets rows{kMiB, kBuffer + 3 * kLine, kBuffer, kMiB + kPage, kBuffer + 2 * kLine + 1};
  const std::vector<void*> addresses = addresses_in(table.memory, rows);
  table.use_by_lines();
  EXPECT(far_gather(addresses.data(), rows.size(), kLine, &table.memory[kBuffer]) == 0);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::memmove(&table.model[kBuffer + row * kLine], &table.model[rows[row]], kLine);
  }
  send_away(table.memory);
  table.use_by_lines();
  EXPECT(far_scatter(addresses.data(), rows.size(), kLine, &table.memory[kBuffer]) == 0);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::memmove(&table.model[rows[row]], &table.model[kBuffer + row * kLine], kLine);
  }
  table.load();
}

CASE(the_buffer_and_the_addresses_may_have_left_too) {
  Table table = Table::away();
  const Offsets rows = every(kPage, 512);
  const Memory list = map_far(kPage);
  std::memcpy(list.data(), addresses_in(table.memory, rows).data(), list.size());
  const auto* addresses = reinterpret_cast<void* const*>(list.data());
  const Table buffer = Table::away(rows.size() * kLine, kSecond);
  send_away(list);
  EXPECT(far_scatter(addresses, rows.size(), kLine, buffer.memory.data()) == 0);
  fill(buffer.memory, kThird);
  send_away(buffer.memory);
  send_away(list);
  EXPECT(far_gather(addresses, rows.size(), kLine, buffer.memory.data()) == 0);
  EXPECT(paging.budget == 0 || is_remote(table.memory));
  buffer.load();
}

CASE(one_batch_may_mix_every_kind_of_memory) {
  constexpr std::size_t kEach = 16 * kPage;
  std::array<std::byte, kEach> stack;
  static std::array<std::byte, kEach> data;
  const int file = open_scratch_file();
  EXPECT(ftruncate(file, 2 * kEach) == 0);
  const std::array tables{
      Table::away(kEach, {1}),
      Table(allocate_in("pages", kEach), {2}),
      Table(map_far(kEach), {3}),
      Table(map_far(kEach), kZeros),
      Table(stack, {4}),
      Table(data, {5}),
      Table(kLibc.map(nullptr, kEach, kReadWrite, MAP_SHARED | MAP_ANONYMOUS), {6}),
      Table(kLibc.map(nullptr, kEach, kReadWrite, MAP_SHARED, file), {7})};
  for (const Memory leaving : {tables[1].memory, tables[3].memory}) {
    EXPECT(far_evict(leaving.data(), kEach) == 0);
    eventually([&] { return paging.budget == 0 || is_remote(leaving); });
  }
  std::vector<void*> rows;
  std::vector<std::byte*> models;
  for (const std::size_t at : every(1000, 60)) {
    for (const Table& table : tables) {
      rows.push_back(&table.memory[at]);
      models.push_back(&table.model[at]);
    }
  }
  std::vector<std::byte> packed(rows.size() * 300);
  EXPECT(far_prefetch_batch(rows.data(), rows.size(), 300) == rows.size());
  EXPECT(far_gather(rows.data(), rows.size(), 300, packed.data()) == 0);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    EXPECT(std::memcmp(&packed[row * 300], models[row], 300) == 0);
    fill({&packed[row * 300], 300}, {row + 10});
    fill({models[row], 300}, {row + 10});
  }
  EXPECT(far_scatter(rows.data(), rows.size(), 300, packed.data()) == 0);
  EXPECT(paging.budget == 0 || is_remote(tables[0].memory));
  for (const Table& table : tables) table.load();
}

}  // namespace
}  // namespace far::compat::rows
