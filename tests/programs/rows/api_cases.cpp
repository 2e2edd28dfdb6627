// Bad arguments, calls before the attach, and far::table.

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

void* address(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

CASE(a_call_that_fails_changes_no_byte_and_leaves_errno) {
  Table table = Table::away();
  const Offsets used = table.use_by_lines();
  // The bad row comes after many batches' worth of good ones.
  std::vector<void*> rows = addresses_in(table.memory, table.any_rows(5000, 8));
  const Table buffer(map_local(rows.size() * 8), kSecond);
  std::byte* const packed = buffer.memory.data();
  const Memory edge = map_far(3 * kPage);
  std::byte* const hole = &edge[kPage];
  EXPECT(kLibc.unmap({hole, kPage}) == 0);
  const auto both_give = [](int status, void* const* list, std::size_t count, std::size_t size,
                            void* bytes) {
    errno = EDOM;
    return far_gather(list, count, size, bytes) == status &&
           far_scatter(list, count, size, bytes) == status && errno == EDOM;
  };

  EXPECT(both_give(0, rows.data(), rows.size(), 0, packed) && both_give(0, nullptr, 0, 8, nullptr));
  EXPECT(both_give(-EINVAL, rows.data(), SIZE_MAX / 8 + 2, 8, packed));
  EXPECT(both_give(-EINVAL, rows.data(), SIZE_MAX, 1, packed));
  EXPECT(both_give(-EINVAL, rows.data(), 2, SIZE_MAX / 2 + 1, packed));
  EXPECT(both_give(-EFAULT, nullptr, 1, 8, packed) &&
         both_give(-EFAULT, rows.data(), 1, 8, nullptr));
  EXPECT(both_give(-EFAULT, rows.data(), 2, 8, hole - 8));
  EXPECT(both_give(-EFAULT, reinterpret_cast<void**>(hole) - 1, 2, 8, packed));
  for (void* bad : std::initializer_list<void*>{nullptr, hole, hole - 7, hole + kPage - 1,
                                                address(1ULL << 47U), address(1ULL << 63U)}) {
    rows.back() = bad;
    EXPECT(both_give(-EFAULT, rows.data(), rows.size(), 8, packed));
  }
  rows.back() = address(UINTPTR_MAX - 3);
  EXPECT(both_give(-EINVAL, rows.data(), rows.size(), 8, packed));
  buffer.load();
  table.gather_by_lines(used, 300);
  table.load();
}

CASE(a_prefetch_of_anything_is_harmless) {
  Table table = Table::away();
  const Offsets used = table.use_by_lines();
  const std::array<const void*, 5> rows{nullptr, address(UINTPTR_MAX - 3), address(1ULL << 63U),
                                        &table, &table.memory.back()};
  errno = EDOM;
  for (const std::size_t size : {std::size_t{0}, kLine, kPage, SIZE_MAX}) {
    EXPECT(far_prefetch_batch(rows.data(), rows.size(), size) == rows.size());
  }
  EXPECT(far_prefetch_batch(nullptr, 0, kLine) == 0 && errno == EDOM);
  table.gather(used, 300);
  table.load();
}

/// The heap attaches at 16 MiB.
DRIVEN_CASE(rows_work_before_and_after_the_attach) {
  Table table(map_far(kSize));
  const Offsets rows = table.any_rows(1000, 100);
  table.scatter(rows, 100);
  table.gather(rows, 100);
  EXPECT(stats_of().budget_bytes == 0);
  map_far(kLarge);
  send_away(table.memory);
  table.gather_by_lines(rows, 100);
  table.use_by_lines();
  table.load();
}

CASE(a_table_has_typed_rows_and_checks_its_indexes) {
  using Row = std::array<int, 25>;
  constexpr std::size_t kRows = 20'480;
  table<Row> first("default", kRows);
  for (std::size_t row = 0; row < kRows; ++row) first.data()[row].fill(static_cast<int>(row));
  table<Row> moved = std::move(first);
  const Memory memory = std::as_writable_bytes(std::span(moved.data(), moved.size()));
  send_away(memory);

  std::vector<int> indexes(2500);
  for (int row = 0; int& index : indexes) index = row++ * 7919 % static_cast<int>(kRows);
  std::vector<Row> rows(indexes.size());
  EXPECT(moved.prefetch(indexes.data(), indexes.size()) == 0);
  EXPECT(moved.gather(indexes.data(), indexes.size(), rows.data()) == 0);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    EXPECT(rows[row].front() == indexes[row] && rows[row].back() == indexes[row]);
    rows[row].fill(-indexes[row]);
  }
  EXPECT(moved.scatter(indexes.data(), indexes.size(), rows.data()) == 0);

  const std::vector<Row> zeros(rows.size());
  for (const int bad : {-1, static_cast<int>(kRows)}) {
    std::vector<int> wrong = indexes;
    wrong.back() = bad;
    EXPECT(moved.scatter(wrong.data(), wrong.size(), zeros.data()) == -ERANGE);
    EXPECT(moved.gather(wrong.data(), wrong.size(), rows.data()) == -ERANGE);
    EXPECT(moved.prefetch(wrong.data(), wrong.size()) == -ERANGE);
  }
  EXPECT(paging.budget == 0 || is_remote(memory));
  for (const int index : indexes) EXPECT(moved.data()[index].back() == -index);
}

CASE(a_table_that_is_too_large_throws) {
  try {
    const table<std::uint64_t> huge("default", SIZE_MAX / 8 + 2);
  } catch (const std::bad_alloc&) {
    return;
  }
  fail("its size wrapped around");
}

}  // namespace
}  // namespace far::compat::rows
