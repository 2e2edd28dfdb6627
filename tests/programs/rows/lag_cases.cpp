// What a cache may give out while fard is stopped. The test stops it at each case's first pause.

#include <cstring>

#include "tests/programs/rows/table.h"

namespace far::compat::rows {
namespace {

/// `line` is local, since fard will answer no fault.
void gather_first_line(const Table& table, Memory line) {
  const void* address = table.memory.data();
  EXPECT(far_gather(&address, 1, line.size(), line.data()) == 0);
}

void cache_first_line(const Table& table) {
  const Memory line = map_local(kPage).first(kLine);
  eventually([&] {
    const std::uint64_t before = fresh_stats().line_fetched_bytes;
    gather_first_line(table, line);
    return fresh_stats().line_fetched_bytes == before;
  });
  EXPECT(is_remote(table.memory));
}

void check_reuse_before_unmap_returns(const Table& table) {
  const Memory line = map_local(kPage).first(kLine);
  const Gate is_ready;
  const Gate may_unmap;
  const std::jthread unmapper([&, memory = table.memory] {
    is_ready.open();
    may_unmap.wait();
    EXPECT(kRaw.unmap(memory) == 0);
  });
  is_ready.wait();
  wait_for_the_test();
  may_unmap.open();
  while (kRaw.map(table.memory.data(), kSize, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE).empty())
    sched_yield();
  gather_first_line(table, line);
  check(line, kZeros);
}

DRIVEN_CASE(a_gathered_line_is_unmapped) {
  const Table table = Table::away();
  cache_first_line(table);
  check_reuse_before_unmap_returns(table);
}

/// The cache grows for other memory, so that only the scatter puts a line of the mapping in.
DRIVEN_CASE(a_scattered_line_is_unmapped) {
  const Table other(Memory(static_cast<std::byte*>(aligned_alloc(kPage, kSize)), kSize));
  send_away(other.memory);
  cache_first_line(other);
  Table table(map_far(kSize));
  eventually([&] { return far_evict(table.memory.data(), kSize) == 0 && is_remote(table.memory); });
  // A later eviction shows that fard has heard of that one.
  evicted_region(kPage, kFirst);
  table.scatter_by_lines({0}, kLine);
  check_reuse_before_unmap_returns(table);
}

/// NumPy asks for huge pages too, which makes a block look like a mapping of the program's.
DRIVEN_CASE(cached_rows_of_the_allocators_memory_need_no_daemon) {
  const Memory memory = allocate_in("rows", kSize);
  EXPECT(kLibc.advise(memory, MADV_HUGEPAGE) == 0);
  map_far(4 * kSize);
  const Table table(memory);
  send_away(table.memory);
  cache_first_line(table);
  const Memory line = map_local(kPage).first(kLine);
  wait_for_the_test();
  gather_first_line(table, line);
  EXPECT(std::memcmp(line.data(), table.model.data(), kLine) == 0);
  wait_for_the_test();
}

}  // namespace
}  // namespace far::compat::rows
