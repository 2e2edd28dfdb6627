// The operations of far.h on rows, of any size and at any alignment.

#include <algorithm>
#include <utility>

#include "tests/programs/compat/row_calls.h"
#include "tests/programs/torture/worker.h"

namespace far::torture {

void Worker::create_table() {
  area_ = &table_;
  table_.adopt(Area::Kind::region, compat::map_far(kTableSize));
  rewrite();
  evict();
}

void Worker::evict() {
  const Range range = one_in(4) ? any_range(kPage) : area_->all();
  record("far_evict", range);
  compat::start_evicting(area_->memory(range));
}

void Worker::use_table() {
  Area* const usual = std::exchange(area_, &table_);
  one_in(2) ? gather() : scatter();
  if (one_in(8)) evict();
  area_ = usual;
}

std::size_t Worker::any_row_size(std::size_t largest) {
  const std::size_t size = one_in(2) ? std::size_t{32} << below(7) : any_size(4 * kPage);
  return std::min(size, largest);
}

/// Half of the rows start in a few places, so that their lines are found in the cache.
std::size_t Worker::any_row_start(Range within, std::size_t size) {
  const std::size_t starts = within.size() - size + 1;
  const std::size_t start = one_in(2) ? below(starts) : below(64) * 4160 % starts;
  return within.begin + (one_in(2) ? start : start / size * size);
}

void Worker::gather() {
  const Range within = one_in(4) ? any_range(kCell) : area_->all();
  const std::size_t size = any_row_size(within.size());
  const auto rows = std::span(rows_).first(any_size(std::min(kMostRows, packed_.size() / size)));
  record("gather", within);
  for (void*& row : rows) {
    const std::size_t start = any_row_start(within, size);
    prepare({start, start + size}, false);
    row = &area_->memory()[start];
  }
  if (one_in(3)) compat::prefetch_rows(rows, any_row_size(size));
  // The prefetch then meets whatever comes next.
  if (one_in(8)) return;
  compat::gather_rows(rows, size, packed_.data());
  check_rows(*area_, rows, size);
}

void Worker::check_rows(const Area& area, std::span<void* const> rows, std::size_t size) {
  for (std::size_t index = 0; index < rows.size(); ++index) {
    area.check_copy(static_cast<std::byte*>(rows[index]) - area.memory().data(),
                    std::span(packed_).subspan(index * size, size));
  }
  tally_.compared_bytes += rows.size() * size;
}

/// The model knows only whole cells, so rows overlap until they have covered some.
void Worker::scatter() {
  const Range within = one_in(4) ? any_range(kCell) : area_->all();
  const std::size_t size = any_row_size(within.size());
  const std::size_t most = std::min(kMostRows, packed_.size() / size);
  const std::size_t wanted = any_size(most);
  record("scatter", within);
  std::size_t count = 0;
  while (count < wanted) {
    const std::size_t start = any_row_start(within, size);
    const Range cells{start / kCell * kCell,
                      std::min((start + size + kCell - 1) / kCell * kCell, within.end)};
    if (count + cells.size() / size + 1 > most) break;
    prepare(cells, true);
    area_->stamp(cells, next_stamp_);
    for (std::size_t at = cells.begin; at < cells.end; at += size, ++count) {
      const std::size_t first = std::min(at, cells.end - size);
      rows_[count] = &area_->memory()[first];
      area_->predict(first, std::span(packed_).subspan(count * size, size));
    }
  }
  const auto rows = std::span(rows_).first(count);
  if (one_in(4)) compat::prefetch_rows(rows, size);
  compat::scatter_rows(rows, size, packed_.data());
}

/// Where lines are longer than a cell, other threads own the rest of each.
void Worker::use_commons_by_rows() {
  const std::size_t stride = threads_ * kCell;
  const auto rows = std::span(rows_).first(any_size(256));
  const bool writes = one_in(2);
  commons_.record(writes ? "scatter" : "gather", "", commons_.all());
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const std::size_t at = any_size(commons_.memory().size() / stride) * stride - stride;
    const Range cell{at + index_ * kCell, at + (index_ + 1) * kCell};
    rows[index] = commons_.memory(cell).data();
    if (!writes) continue;
    commons_.stamp(cell, next_stamp_);
    commons_.predict(cell.begin, std::span(packed_).subspan(index * kCell, kCell));
  }
  if (writes) return compat::scatter_rows(rows, kCell, packed_.data());
  compat::gather_rows(rows, kCell, packed_.data());
  check_rows(commons_, rows, kCell);
  if (one_in(4)) compat::start_evicting(commons_.memory());
}

}  // namespace far::torture
