#include "preload/loops/line_table.h"

#include <map>
#include <memory>
#include <random>

#include "preload/loops/trail.h"
#include "tests/support/catch.h"

namespace far::shim::loops {
namespace {

TEST_CASE("a LineTable finds what was added since it was cleared, and nothing else") {
  std::mt19937_64 random(GENERATE(1, 2, 3));
  const auto table = std::make_unique<LineTable>();
  for (const std::uint64_t span : {1ULL << 14U, 1ULL << 20U, 1ULL << 40U}) {
    std::map<std::uint64_t, const LineTable::Line*> added;
    std::size_t mistakes = 0;
    for (int step = 0; step < 6000 && !table->is_full(); ++step) {
      const std::uint64_t line = line_of(random() % span);
      mistakes += table->find(line) != (added.contains(line) ? added[line] : nullptr) ? 1 : 0;
      if (!added.contains(line)) added[line] = &table->add(line);
    }
    CHECK(table->size() == added.size());
    for (const auto& [address, line] : added) {
      mistakes += table->has_lines_of_page(address | (kPageSize - 1)) ? 0 : 1;
      mistakes += &table->owner_of(table->bytes_of(*line) + kLine - 1) == line ? 0 : 1;
    }
    table->clear();
    for (const auto& [address, line] : added) {
      mistakes += table->find(address) != nullptr || table->has_lines_of_page(address) ? 1 : 0;
    }
    CHECK(mistakes == 0);
  }
}

/// Returns the share of its windows that were opened for a scan, as a site walks through rows.
double share_as_scan(std::uint64_t row, std::int64_t step) {
  std::mt19937_64 random(row);
  Trail trail{};
  double windows = 0;
  double scans = 0;
  for (int rows = 0; rows < 200; ++rows) {
    const std::uint64_t start = (1ULL << 32U) + line_of(random() % (1ULL << 30U));
    std::uint64_t first = 0;
    std::uint64_t size = 0;
    for (std::uint64_t address = start, left = row / 8; left > 0; address += step, --left) {
      if (address - first < size) continue;
      trail.note(address);
      size = trail.is_scan() ? kPageSize : kLine;
      first = address & -size;
      trail.note_window(first, size);
      windows += 1;
      scans += trail.is_scan() ? 1 : 0;
    }
  }
  return scans / windows;
}

TEST_CASE("a Trail takes long rows for a scan, in either direction, and short ones never") {
  const std::int64_t step = GENERATE(8, -8);
  for (const std::uint64_t row : {8, 200, 2048}) CHECK(share_as_scan(row, step) == 0);
  CHECK(share_as_scan(64 * 1024, step) > 0.95);
}

}  // namespace
}  // namespace far::shim::loops
