#include "preload/loops/stage.h"

#include <sys/mman.h>

#include "preload/kernel.h"
#include "preload/protections.h"
#include "preload/rows/batches.h"

namespace far::shim::loops {
namespace {

/// Calls `visit(offset, length)` for each run of bytes whose bits are set.
template <typename Visit>
void for_each_run(std::uint64_t mask, Visit visit) {
  while (mask != 0) {
    const unsigned first = std::countr_zero(mask);
    visit(first, std::countr_one(mask >> first));
    mask &= mask + (1ULL << first);
  }
}

}  // namespace

void Stage::open(rows::LineLink link) {
  link_ = link;
  line_of_errno_ = line_of(reinterpret_cast<std::uintptr_t>(&errno));
}

void Stage::close() {
  if (table_.size() == 0) return;
  write_back();
  table_.clear();
  fetched_ = 0;
}

Stage::Line* Stage::add(std::uint64_t line, bool is_strided) {
  const PageRange page = PageRange::of(PageNumber::containing(line), Pages{1});
  if (table_.is_full() || line >= LineSets::kAddressLimit || line == line_of_errno_ ||
      protections::may_lack(page, PROT_WRITE)) {
    return nullptr;
  }
  if (!table_.has_lines_of_page(line))
    ++(is_strided ? tally.strided_pages_spared : tally.pages_spared);
  ++tally.lines_staged;
  Line& added = table_.add(line);
  added.is_last_use = is_strided;
  return &added;
}

void Stage::fetch_new() {
  const kernel::ErrnoGuard keep_errno;
  // fard would wait for that too, but then copy each of its lines once more.
  if (fetched_ < table_.size()) link_->await_prefetch(reinterpret_cast<std::uintptr_t>(this));
  fetch(table_.lines().subspan(fetched_));
  fetched_ = table_.size();
}

void Stage::fetch(std::span<Line> lines) {
  if (lines.empty()) return;
  const kernel::ErrnoGuard keep_errno;
  for (Line& line : lines) line.known = LineTable::kAllBytes;
  rows::Gather gather(*link_, bytes_of(lines.front()), [this](const std::byte* place, auto...) {
    table_.owner_of(place).known = 0;
  });
  rows::Lookups lookups(*link_, gather);
  std::array<const void*, 64> addresses;
  for (std::size_t first = 0, count = 0; first < lines.size(); first += count) {
    const bool is_last_use = lines[first].is_last_use;
    for (count = 0; count < addresses.size() && first + count < lines.size() &&
                    lines[first + count].is_last_use == is_last_use;
         ++count) {
      addresses[count] = rows::memory_at(lines[first + count].address);
    }
    gather.set_last_use(is_last_use);
    lookups.run({std::span(addresses).first(count), kLine}, first * kLine);
  }
  gather.finish();
  tally.lines_moved += gather.asked();
  tally.waits += gather.asked() > 0 ? 1 : 0;
}

void Stage::complete(Line& line) {
  std::byte* const bytes = bytes_of(line);
  std::array<std::byte, kLine> stored;
  std::memcpy(stored.data(), bytes, kLine);
  fetch({&line, 1});
  if (line.known == 0) std::memcpy(bytes, rows::memory_at(line.address), kLine);
  line.known = LineTable::kAllBytes;
  for_each_run(line.changed, [&](std::size_t offset, std::size_t length) {
    std::memcpy(bytes + offset, &stored[offset], length);
  });
}

void Stage::prefetch(std::span<const void* const> lines) {
  if (lines.empty()) return;
  const kernel::ErrnoGuard keep_errno;
  rows::Prefetch prefetch(*link_, reinterpret_cast<std::uintptr_t>(this));
  rows::Lookups(*link_, prefetch).run({lines, kLine}, 0);
  prefetch.finish();
  tally.lines_moved += prefetch.asked();
}

void Stage::write_back() {
  const kernel::ErrnoGuard keep_errno;
  rows::Scatter scatter(*link_);
  const std::uint64_t before = tally.lines_moved;
  for (const Line& line : table_.lines()) {
    for_each_run(line.changed, [&](std::size_t offset, std::size_t length) {
      scatter.write(line.address + offset, bytes_of(line) + offset, length);
      ++tally.lines_moved;
    });
  }
  scatter.finish();
  tally.waits += tally.lines_moved > before ? 1 : 0;
}

}  // namespace far::shim::loops
