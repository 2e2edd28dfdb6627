#include "tests/programs/rows/table.h"

#include <algorithm>
#include <cstring>

namespace far::compat::rows {
namespace {

template <typename Action>
void without_pages(Memory memory, Where where, Action action) {
  const std::size_t before = resident_pages(memory);
  action();
  if (paging.budget == 0) return;
  const std::size_t after = resident_pages(memory);
  if (after > before || before > memory.size() / kPage / 2)
    fail("%s:%u: %zu pages were local, and now %zu", where.file, where.line, before, after);
}

void compare(Memory found, Memory expected, std::size_t offset, Where where) {
  if (std::memcmp(found.data(), expected.data(), found.size()) == 0) return;
  const auto [wrong, right] = std::ranges::mismatch(found, expected);
  fail("%s:%u: WRONG BYTES in process %d: %#x, not %#x, at offset %#zx", where.file, where.line,
       getpid(), static_cast<unsigned>(*wrong), static_cast<unsigned>(*right),
       offset + (wrong - found.begin()));
}

std::vector<std::byte> gathered(Memory memory, const Offsets& rows, std::size_t size) {
  std::vector<std::byte> packed(rows.size() * size);
  EXPECT(far_gather(addresses_in(memory, rows).data(), rows.size(), size, packed.data()) == 0);
  return packed;
}

}  // namespace

Memory map_local(std::size_t size) {
  const Memory memory = kRaw.map(nullptr, size, kReadWrite, kAnonymous);
  EXPECT(!memory.empty());
  return memory;
}

Memory allocate_in(const char* section, std::size_t size) {
  EXPECT(paging.budget == 0 || far_section(section) != FAR_DEFAULT_SECTION);
  void* block = far_alloc(far_section(section), size, kPage);
  EXPECT(block != nullptr);
  return {static_cast<std::byte*>(block), size};
}

std::vector<void*> addresses_in(Memory memory, const Offsets& offsets) {
  std::vector<void*> addresses(offsets.size());
  std::ranges::transform(offsets, addresses.begin(), [&](std::size_t at) { return &memory[at]; });
  return addresses;
}

Offsets every(std::size_t step, std::size_t count) {
  Offsets offsets(count);
  for (std::size_t index = 0; index < count; ++index) offsets[index] = index * step;
  return offsets;
}

// A page is missing a moment before fard knows it, and a gather in between brings it back.
void send_away(Memory memory) {
  if (paging.budget == 0) return;
  useconds_t pause = 0;
  eventually([&] {
    EXPECT(far_evict(memory.data(), memory.size()) == 0);
    usleep(pause += 5000);
    if (!is_remote(memory)) return false;
    gathered(memory.subspan(kPage - 1), every(kPage, memory.size() / kPage), 1);
    return is_remote(memory);
  });
}

void gather_pattern(Memory memory, const Offsets& offsets, Pattern pattern) {
  std::vector<std::byte> packed = gathered(memory, offsets, kLine);
  for (std::size_t row = 0; row < offsets.size(); ++row) {
    check(Memory(packed).subspan(row * kLine, kLine), pattern.from(offsets[row]));
  }
}

Table::Table(Memory its_memory, Pattern pattern)
    : memory(its_memory), model(map_local(memory.size())), random(pattern.seed) {
  fill(memory, pattern);
  fill(model, pattern);
}

Table Table::away(std::size_t size, Pattern pattern) {
  Table table(map_far(size), pattern);
  send_away(table.memory);
  return table;
}

Offsets Table::any_rows(std::size_t count, std::size_t size) {
  Offsets rows(count);
  for (std::size_t& row : rows) row = random() % (memory.size() - size + 1);
  return rows;
}

void Table::gather(const Offsets& rows, std::size_t size, Where where) const {
  std::vector<std::byte> packed = gathered(memory, rows, size);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    compare(Memory(packed).subspan(row * size, size), model.subspan(rows[row]), rows[row], where);
  }
}

void Table::scatter(const Offsets& rows, std::size_t size) {
  std::vector<std::byte> packed(rows.size() * size);
  fill(packed, {random() | 1U});
  EXPECT(far_scatter(addresses_in(memory, rows).data(), rows.size(), size, packed.data()) == 0);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::memcpy(&model[rows[row]], &packed[row * size], size);
  }
}

void Table::load(Where where) const { compare(memory, model, 0, where); }

void Table::gather_by_lines(const Offsets& rows, std::size_t size, Where where) const {
  without_pages(memory, where, [&] { gather(rows, size, where); });
}

void Table::scatter_by_lines(const Offsets& rows, std::size_t size, Where where) {
  without_pages(memory, where, [&] { scatter(rows, size); });
}

Offsets Table::use_by_lines(Where where) {
  const Offsets rows = any_rows(1000, 300);
  gather_by_lines(rows, 300, where);
  scatter_by_lines(rows, 100, where);
  gather_by_lines(rows, 300, where);
  return rows;
}

void Table::await_lines(Where where) const {
  if (paging.budget == 0) return;
  for (std::size_t at = 0, tries = 0; at < memory.size(); at += kPage) {
    if (!is_remote(memory.subspan(at, kPage))) continue;
    usleep(10'000 * ++tries);
    gather({at}, 1, where);
    if (is_remote(memory.subspan(at, kPage))) return;
    if (tries == 80) break;
  }
  fail("%s:%u: process %d never went by lines again", where.file, where.line, getpid());
}

}  // namespace far::compat::rows
