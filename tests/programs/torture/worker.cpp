#include "tests/programs/torture/worker.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/programs/compat/expect.h"
#include "tests/programs/compat/ring.h"

namespace far::torture {

Worker::Worker(std::uint64_t seed, unsigned index, unsigned threads, Memory commons)
    : random_state_(seed * 1000 + index),
      index_(index),
      threads_(threads),
      next_stamp_(index << 28U | 1U) {
  commons_.adopt(Area::Kind::region, commons);
}

void Worker::start() {
  file_ = compat::open_scratch_file();
  create_table();
  for (Area& area : areas_) {
    area_ = &area;
    create();
  }
}

const Worker::Operation& Worker::pick_operation() {
  static constexpr auto kOperations = std::to_array<Operation>({
      {"read", 30, false, &Worker::read_some},
      {"write", 30, false, &Worker::write_some},
      {"touch here and there", 10, false, &Worker::touch_here_and_there},
      {"scan", 8, false, &Worker::scan},
      {"rewrite", 6, false, &Worker::rewrite},
      {"use the commons", 12, false, &Worker::use_commons},
      {"copy through the kernel", 6, false, &Worker::copy_through_kernel},
      {"wait on a futex", 3, false, &Worker::wait_on_futex},
      {"gather", 25, false, &Worker::gather},
      {"scatter", 25, false, &Worker::scatter},
      {"use the table", 15, false, &Worker::use_table},
      {"use the commons by rows", 10, false, &Worker::use_commons_by_rows},
      {"evict", 10, false, &Worker::evict},
      {"replace", 6, false, &Worker::replace},
      {"resize", 10, false, &Worker::resize},
      {"punch a hole", 5, true, &Worker::punch_hole},
      {"map over", 5, true, &Worker::map_over},
      {"discard", 12, true, &Worker::discard},
      {"free lazily", 6, true, &Worker::free_lazily},
      {"protect", 5, true, &Worker::protect},
      {"lock", 3, true, &Worker::lock},
      {"remap while locked", 2, true, &Worker::remap_locked},
      {"advise", 5, true, &Worker::advise},
      {"advise on fork", 3, true, &Worker::advise_on_fork},
      {"fork", 2, false, &Worker::fork},
      {"spawn", 1, false, &Worker::spawn},
  });
  constexpr unsigned kHeaviest = std::ranges::max(kOperations, {}, &Operation::weight).weight;
  for (;;) {
    const Operation& operation = kOperations[below(kOperations.size())];
    const bool applies = !operation.regions_only || area_->kind() == Area::Kind::region;
    if (applies && below(kHeaviest) < operation.weight) return operation;
  }
}

void Worker::step() {
  // Staying with an area makes operations meet the fetches and evictions that the last one began.
  if (one_in(2)) area_ = &areas_[below(kAreas)];
  calls_ = one_of({compat::kLibc, compat::kLibc, compat::kSyscall, compat::kRaw, compat::kRaw});
  const Operation& operation = pick_operation();
  tally_.doing = operation.name;
  (this->*operation.apply)();
  ++tally_.operations;
}

void Worker::finish() {
  tally_.doing = "the last comparison";
  compare_everything();
  reap();
}

std::uint64_t Worker::below(std::uint64_t limit) {
  // SplitMix64, so that a seed means the same with every standard library.
  std::uint64_t mixed = random_state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111eb;
  return (mixed ^ (mixed >> 31U)) % limit;
}

std::size_t Worker::any_size(std::size_t largest) {
  return 1 + below(std::min(largest, std::size_t{2} << below(std::bit_width(largest))));
}

Range Worker::any_range(std::size_t unit, std::size_t largest) {
  const std::size_t units = (area_->memory().size() + unit - 1) / unit;
  const std::size_t length = any_size(std::min(units, largest / unit));
  const std::size_t first = below(units - length + 1);
  return {first * unit, std::min((first + length) * unit, area_->memory().size())};
}

void Worker::record(const char* operation, Range range) {
  area_->record(operation, calls_.name(), range);
}

/// Lifts whatever protection is in the way, and makes the model certain about freed pages.
void Worker::prepare(Range range, bool for_writing) {
  if (area_->kind() == Area::Kind::block) return;
  const Range whole{range.begin / kPage * kPage, (range.end + kPage - 1) / kPage * kPage};
  const auto is_blocked = [&](PageState page) {
    return page.inaccessible || (page.read_only && (for_writing || page.freed));
  };
  if (std::ranges::any_of(area_->pages(whole), is_blocked))
    set_protection(whole, compat::kReadWrite);
  for (std::size_t at = whole.begin; at < whole.end; at += kPage) {
    if (area_->pages({at, at + kPage})[0].freed) settle_freed_page({at, at + kPage});
  }
}

/// A write cancels MADV_FREE, and from then on the page stays as it is: all old, or all zeros.
void Worker::settle_freed_page(Range page) {
  const Memory bytes = area_->memory(page);
  auto& word = *reinterpret_cast<std::uint64_t*>(bytes.data());
  std::uint64_t seen = 0;
  while (!std::atomic_ref(word).compare_exchange_strong(seen, seen)) {
  }
  area_->pages(page)[0].freed = false;
  static constexpr std::array<std::byte, kPage> kZeros{};
  if (std::memcmp(bytes.data(), kZeros.data(), kPage) == 0) area_->note_zeros(page);
}

void Worker::compare(Range range) {
  prepare(range, false);
  // One sample in each 64 KiB is proof enough, and cheap.
  for (std::size_t at = range.begin; at + 2 * kPage <= range.end; at += 16 * kPage) {
    const Memory page = compat::whole_pages(area_->memory({at, at + 2 * kPage})).first(kPage);
    const bool has_data = area_->has_data_at(page.data() - area_->memory().data());
    if (has_data && compat::resident_pages(page) == 0) ++tally_.remote_pages;
  }
  area_->check(range);
  tally_.compared_bytes += range.size();
}

void Worker::compare_everything() {
  table_.check(table_.all());
  for (Area& area : areas_) {
    area_ = &area;
    scan();
  }
  for (std::size_t at = index_ * kCell; at < commons_.memory().size(); at += threads_ * kCell) {
    commons_.check({at, at + kCell});
  }
}

void Worker::store(Range range) {
  prepare(range, true);
  area_->write(range, next_stamp_);
}

void Worker::read_some() {
  const Range range = any_range(kCell);
  record("read", range);
  compare(range);
}

void Worker::write_some() {
  const Range range = any_range(kCell);
  record("write", range);
  store(range);
}

void Worker::touch_here_and_there() {
  record("touch here and there", area_->all());
  for (int touches = 0; touches < 24; ++touches) {
    const Range cell = any_range(kCell, kCell);
    compare(cell);
    if (one_in(2)) store(cell);
  }
}

void Worker::scan() {
  record("scan", area_->all());
  compare(area_->all());
}

void Worker::rewrite() {
  record("rewrite", area_->all());
  store(area_->all());
}

void Worker::use_commons() {
  const std::size_t row = threads_ * kCell;
  const std::size_t rows = commons_.memory().size() / row;
  const std::size_t length = any_size(rows);
  // Few starting points, so that threads often wait for the same page.
  const std::size_t first = std::min(rows - length, below(4) * rows / 4);
  const bool writes = one_in(2);
  commons_.record(writes ? "read and write" : "read", "", {first * row, (first + length) * row});
  for (std::size_t at = first * row + index_ * kCell; at < (first + length) * row; at += row) {
    commons_.check({at, at + kCell});
    if (writes) commons_.write({at, at + kCell}, next_stamp_);
  }
  tally_.compared_bytes += length * kCell;
}

void Worker::copy_through_kernel() {
  enum class Way { buffered, direct, pinned };
  const bool aligned = area_->kind() == Area::Kind::region;
  const Way way = aligned ? one_of({Way::buffered, Way::direct, Way::pinned}) : Way::buffered;
  const std::size_t unit = way == Way::direct ? kPage : kCell;
  const Range source = any_range(unit, kMiB / 2);
  if (source.size() % unit != 0) return;
  const std::size_t start = below((area_->memory().size() - source.size()) / unit + 1) * unit;
  const Range target{start, start + source.size()};
  prepare(source, false);
  prepare(target, true);
  const Memory from = area_->memory(source);
  const Memory to = area_->memory(target);
  record("write to a file", source);
  EXPECT(fcntl(file_, F_SETFL, way == Way::direct ? O_DIRECT : 0) == 0);
  EXPECT(pwrite(file_, from.data(), from.size(), 0) == std::ssize(from));
  if (way == Way::pinned) {
    record("read by io_uring, pinned", target);
    compat::Ring ring;
    ring.pin(to);
    use_commons();
    ring.read_pinned(file_, to);
    ring.unpin();
  } else {
    record(way == Way::direct ? "read with O_DIRECT" : "read from a file", target);
    EXPECT(pread(file_, to.data(), to.size(), 0) == std::ssize(to));
  }
  area_->note_copy(source, target.begin);
}

void Worker::wait_on_futex() {
  const Range cell = any_range(kCell, kCell);
  if (cell.size() < kCell) return;
  prepare(cell, false);
  record("wait on a futex", cell);
  // The kernel compares the upper half of a word, which is the stamp, with zero.
  const timespec no_time{};
  EXPECT(syscall(SYS_futex, &area_->memory(cell)[4], FUTEX_WAIT_PRIVATE, 0, &no_time) == -1);
  const bool saw_data = errno == EAGAIN;
  compare(cell);
  EXPECT(saw_data == area_->has_data_at(cell.begin));
}

}  // namespace far::torture
