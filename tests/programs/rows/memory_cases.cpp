// Memory that goes by short lines is still ordinary memory.

#include <csetjmp>
#include <csignal>
#include <cstring>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

/// Gathers both while the pages are local, and once they have left again.
void check_no_stale_line(const Table& table, const Offsets& rows, Where where = Where::current()) {
  table.gather(rows, 300, where);
  send_away(table.memory);
  table.gather_by_lines(rows, 300, where);
  table.load(where);
}

void store(Table& table, Pattern pattern) {
  fill(table.memory, pattern);
  fill(table.model, pattern);
}

CASE(a_load_sees_scatters_and_a_gather_sees_stores) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  table.load();
  store(table, kSecond);
  check_no_stale_line(table, rows);
}

CASE(a_page_that_is_only_read_keeps_its_scatters_when_it_leaves_again) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  table.load();
  check_no_stale_line(table, rows);
}

/// It then looks unchanged to whatever remembers only what the node holds.
CASE(a_store_may_undo_a_scatter) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  store(table, kFirst);
  check_no_stale_line(table, rows);
}

CASE(system_calls_see_scatters_and_a_gather_sees_what_they_wrote) {
  Table table = Table::away();
  const int file = open_scratch_file();
  const Memory copy = map_local(kSize);
  table.use_by_lines();
  EXPECT(pwrite(file, table.memory.data(), kSize, 0) == kSize);
  EXPECT(pread(file, copy.data(), kSize, 0) == kSize);
  EXPECT(std::memcmp(copy.data(), table.model.data(), kSize) == 0);

  send_away(table.memory);
  const Offsets rows = table.use_by_lines();
  EXPECT(pread(file, table.memory.data(), kSize, 0) == kSize);
  table.model = copy;
  check_no_stale_line(table, rows);
}

CASE_BOTH_WAYS(a_fork_sees_earlier_scatters_and_then_each_side_only_its_own) {
  Table table = Table::away(2 * kSize);
  const Offsets rows = table.use_by_lines();
  const Gate parent_has_written;
  const pid_t child = start_child(
      [&] {
        table.random.seed(2);
        // A raw fork's child has no evictor, and goes by pages.
        if (!calls.raw) table.await_lines();
        parent_has_written.wait();
        calls.raw ? table.gather(rows, 300) : table.gather_by_lines(rows, 300);
        table.scatter(rows, 200);
        table.scatter(table.any_rows(1000, 64), 64);
        table.gather(rows, 300);
        table.load();
      },
      calls);
  table.gather_by_lines(rows, 300);
  table.scatter(rows, 150);
  table.scatter(table.any_rows(1000, 64), 64);
  parent_has_written.open();
  expect_success(child);
  table.gather(rows, 300);
  table.load();
}

CASE(both_sides_of_a_fork_scatter_by_lines_to_pages_that_they_share) {
  Table table = Table::away();
  const Gate parent_has_written;
  const pid_t child = start_child([&] {
    table.await_lines();
    parent_has_written.wait();
    table.random.seed(2);
    table.use_by_lines();
    table.load();
  });
  table.use_by_lines();
  parent_has_written.open();
  expect_success(child);
  table.load();
}

CASE_BOTH_WAYS(scatters_move_with_a_remap_and_replace_those_at_its_target) {
  Table table = Table::away();
  Table replaced = Table::away(kSize, kSecond);
  const Offsets rows = table.use_by_lines();
  const Offsets replaced_rows = replaced.use_by_lines();
  const Memory source = table.memory;
  table.memory = calls.remap(source, kSize, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
                             replaced.memory.data());
  EXPECT(table.memory.data() == replaced.memory.data());
  table.gather({replaced_rows.begin(), replaced_rows.begin() + 20}, 300);
  table.await_lines();
  table.gather_by_lines(rows, 300);
  table.gather_by_lines(replaced_rows, 300);
  table.use_by_lines();
  table.load();

  replaced.memory = source;
  fill(replaced.model, kZeros);
  replaced.gather(rows, 300);
}

/// mincore takes a page in swap for missing, and the node may hold an older version of it.
DRIVEN_CASE(a_page_in_swap_is_not_read_from_its_node) {
  Table table = Table::away();
  const Memory swapped = table.memory.last(kSize / 4);
  fill(swapped, kSecond);
  fill(table.model.last(swapped.size()), kSecond);
  eventually([&] { return kRaw.advise(swapped, MADV_PAGEOUT) == 0 && is_remote(swapped); });
  table.memory =
      kLibc.remap(table.memory, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_far(kSize).data());
  table.await_lines();
  table.scatter(table.any_rows(100, kLine), kLine);
  table.gather(every(kPage, kSize / kPage), kLine);
  table.load();
}

void check_starts_from_zeros(Table& table, const Offsets& rows, Where where = Where::current()) {
  fill(table.model, kZeros);
  table.gather({rows.begin(), rows.begin() + 100}, 300, where);
  table.scatter(rows, 10);
  table.gather(rows, 300, where);
  table.load(where);
  store(table, kSecond);
  check_no_stale_line(table, rows, where);
}

CASE_BOTH_WAYS(madv_dontneed_drops_lines_and_scatters) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  EXPECT(calls.advise(table.memory, MADV_DONTNEED) == 0);
  check_starts_from_zeros(table, rows);
}

CASE_BOTH_WAYS(a_new_mapping_has_nothing_of_the_last_at_its_address) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  EXPECT(calls.unmap(table.memory) == 0);
  EXPECT(
      !kLibc.map(table.memory.data(), kSize, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE).empty());
  check_starts_from_zeros(table, rows);
}

CASE(a_scatter_outlives_an_earlier_discard) {
  Table table = Table::away();
  const Offsets rows = every(kPage, kSize / kPage);
  for (int round = 0; round < 10; ++round) {
    EXPECT(far_discard(table.memory.data(), kSize) == 0);
    table.scatter(rows, 100);
    if (round == 0 && paging.budget != 0) fresh_stats();
    table.gather(rows, 100);
    for (const std::size_t at : rows)
      EXPECT(std::memcmp(&table.memory[at], &table.model[at], 100) == 0);
    store(table, kFirst);
    send_away(table.memory);
  }
}

CASE(a_pin_brings_in_the_scatters_with_the_pages) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  EXPECT(far_pin(table.memory.data(), kSize) == 0);
  // These race with the pin's fetches.
  do table.scatter(table.any_rows(100, 50), 50);
  while (!is_local(table.memory));
  table.load();
  EXPECT(far_unpin(table.memory.data(), kSize) == 0);
  check_no_stale_line(table, rows);
}

sigjmp_buf before_fault;
void* volatile fault_address;

/// Where `action` raised SIGSEGV, or null.
template <typename Action>
void* fault_in(Action action) {
  struct sigaction handler {};
  handler.sa_flags = SA_SIGINFO | SA_RESETHAND;
  handler.sa_sigaction = [](int, siginfo_t* facts, void*) {
    fault_address = facts->si_addr;
    siglongjmp(before_fault, 1);
  };
  EXPECT(sigaction(SIGSEGV, &handler, nullptr) == 0);
  fault_address = nullptr;
  if (sigsetjmp(before_fault, 1) == 0) action();
  return fault_address;
}

CASE(protection_holds_as_it_does_for_memcpy) {
  Table table = Table::away();
  const Offsets rows = table.use_by_lines();
  void* const row = &table.memory[rows[0]];
  std::byte byte = ~table.model[rows[0]];
  for (const Calls way : {kLibc, kSyscall}) {
    EXPECT(way.protect(table.memory, PROT_READ) == 0);
    EXPECT(fault_in([&] { far_scatter(&row, 1, 1, &byte); }) == row);
    table.gather_by_lines(rows, 300);
    table.gather_by_lines(table.any_rows(1000, 100), 100);
    EXPECT(way.protect(table.memory, PROT_NONE) == 0);
    EXPECT(fault_in([&] { far_gather(&row, 1, 1, &byte); }) == row);
    EXPECT(way.protect(table.memory, kReadWrite) == 0);
    table.use_by_lines();
  }
  table.load();
}

CASE(protection_moves_with_a_remap_and_is_inherited) {
  Table table = Table::away();
  EXPECT(kLibc.protect(table.memory, PROT_READ) == 0);
  table.memory =
      kLibc.remap(table.memory, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_far(kSize).data());
  const auto check_is_read_only = [&] {
    table.await_lines();
    void* const row = &table.memory.back();
    EXPECT(fault_in([&] { far_scatter(&row, 1, 1, kGroup); }) == row);
  };
  check_is_read_only();
  in_child(check_is_read_only);
  table.load();
}

}  // namespace
}  // namespace far::compat::rows
