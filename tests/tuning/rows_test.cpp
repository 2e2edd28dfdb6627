#include <bit>
#include <deque>
#include <random>

#include "cli/tune/recorder.h"
#include "tests/support/catch.h"

namespace far::cli {
namespace {

using Kind = shim::TraceEvent::Kind;

constexpr std::uint64_t kPages = 8192;
constexpr std::uint64_t kSize = kPages * kPageSize;
constexpr PageNumber kFirst{1U << 20U};
constexpr int kSteps = 60'000;

/// Shows a recorder what fard would of one table, which is behind a FIFO cache.
class Table {
 public:
  explicit Table(std::size_t room = kPages / 8) : room_(room) {
    recorder_.add(
        {0, PageRange::of(kFirst, Pages{kPages}), shim::kFirstObjectSection, 1, Kind::mapped});
  }

  std::uint64_t any_row(std::uint32_t size) { return random_() % (kSize / size) * size; }

  void load(std::uint64_t place) {
    const std::uint64_t page = place / kPageSize;
    now_ += 1000;
    if (local_[page]) return;
    local_[page] = true;
    tell(Kind::fetched, page, 1);
    arrivals_.push_back(page);
    if (arrivals_.size() <= room_) return;
    tell(Kind::evicted, arrivals_.front(), 0);
    local_[arrivals_.front()] = false;
    arrivals_.pop_front();
  }
  void gather(std::uint64_t place, std::uint32_t size, Kind kind = Kind::row_used) {
    for (const std::uint64_t end = place + size; place < end;) {
      const auto offset = static_cast<std::uint16_t>(place % kPageSize);
      const auto length = static_cast<std::uint16_t>(std::min(end - place, kPageSize - offset));
      report(kind, place / kPageSize, {offset, length, size});
      load(place);
      place += length;
    }
  }
  void report(Kind kind, std::uint64_t page, shim::RowPart part) {
    if (shim::is_sampled_for_rows(kFirst + Pages{page})) {
      recorder_.add({0, range_of(page), std::bit_cast<std::uint64_t>(part), 1, kind});
    }
  }

  tuning::Object finish() {
    tuning::Profile profile{.budget = Pages{room_}};
    recorder_.finish(
        now_, [](std::size_t) { return tuning::Object{.context = 1}; }, profile);
    REQUIRE(profile.objects.size() == 1);
    return profile.objects[0];
  }

 private:
  static PageRange range_of(std::uint64_t page) {
    return PageRange::of(kFirst + Pages{page}, Pages{1});
  }
  void tell(Kind kind, std::uint64_t page, std::uint64_t value) {
    recorder_.add({now_, range_of(page), value, 1, kind});
  }

  std::size_t room_;
  Recorder recorder_{0};
  std::int64_t now_ = 0;
  std::vector<bool> local_ = std::vector<bool>(kPages);
  std::deque<std::uint64_t> arrivals_;
  std::mt19937_64 random_{1};
};

TEST_CASE("rows that are gathered at random get the shortest line that holds one") {
  const auto [size, line] = GENERATE(table<std::uint32_t, std::uint64_t>(
      {{8, 64}, {64, 64}, {65, 128}, {256, 256}, {1100, 2048}, {2100, 0}, {4096, 0}, {9000, 0}}));
  CAPTURE(size);
  Table rows;
  for (int step = 0; step < kSteps; ++step) rows.gather(rows.any_row(size), size);
  const tuning::Object object = rows.finish();
  REQUIRE(object.rows);
  CHECK((object.rows->size == Bytes{size} && object.rows->of_fetches == 1));
  CHECK(object.short_line() == Bytes{line});
}

TEST_CASE("a page's use is that of all its rows until it leaves, and a repeat adds nothing") {
  const std::uint64_t count = GENERATE(1, 4, 12);
  Table rows(64);
  for (int step = 0; step < kSteps; ++step) {
    const std::uint64_t page = rows.any_row(kPageSize);
    for (std::uint64_t row = 0; row < 2 * count; ++row) rows.gather(page + row / 2 * 256, 256);
  }
  const tuning::Object object = rows.finish();
  CHECK(object.rows.value().of_page == static_cast<double>(count) / 16);
  CHECK(object.short_line() == Bytes{count < 8 ? 256U : 0U});
}

TEST_CASE("a fetch counts for the access that caused it, and not for a row that comes later") {
  const int in_ten = GENERATE(2, 8);
  Table rows(GENERATE(kPages / 8, kPages * 7 / 8));
  for (int step = 0; step < 4 * kSteps; ++step) {
    step % 10 < in_ten ? rows.gather(rows.any_row(64), 64) : rows.load(rows.any_row(64));
  }
  const tuning::Object object = rows.finish();
  CHECK(std::abs(object.rows.value().of_fetches - in_ten / 10.0) < 0.05);
  CHECK(object.short_line() == Bytes{in_ten > 5 ? 64U : 0U});
}

TEST_CASE("a prefetched row counts only if it is then gathered") {
  const bool gathers = GENERATE(false, true);
  Table rows;
  for (int step = 0; step < kSteps; ++step) {
    const std::uint64_t row = rows.any_row(256);
    rows.gather(row, 256, Kind::row_expected);
    gathers ? rows.gather(row, 256) : rows.load(row);
  }
  CHECK(rows.finish().short_line() == Bytes{gathers ? 256U : 0U});
}

TEST_CASE("rows that are gathered in order get no short line, however little of a page they use") {
  const std::uint64_t stride = GENERATE(1024, 4096, 3 * 4096);
  Table rows;
  for (std::uint64_t step = 0; step < kSteps; ++step) rows.gather(step * stride % kSize, 64);
  const tuning::Object object = rows.finish();
  CHECK(object.rows.value().of_page < 0.1);
  CHECK(object.short_line() == Bytes{});
}

TEST_CASE("a few rows say nothing, and those of another size change nothing") {
  Table few;
  for (int step = 0; step < 50; ++step) few.gather(few.any_row(256), 256);
  CHECK_FALSE(few.finish().rows);

  Table mixed;
  for (int step = 0; step < kSteps; ++step) {
    const std::uint32_t size = std::array{8, 256, 256, 2048}[step % 4];
    mixed.gather(mixed.any_row(size), size);
  }
  CHECK(mixed.finish().short_line() == Bytes{256});
}

TEST_CASE("a report of a row that overruns its page counts only what is inside") {
  Table rows;
  for (int step = 0; step < kSteps; ++step) {
    const std::uint64_t place = rows.any_row(kPageSize);
    rows.report(Kind::row_used, place / kPageSize, {UINT16_MAX, UINT16_MAX, UINT32_MAX});
    rows.report(Kind::row_used, place / kPageSize, {kPageSize / 2, UINT16_MAX, UINT32_MAX});
    rows.load(place);
  }
  const tuning::RowUse use = rows.finish().rows.value();
  CHECK((use.of_page == 0.5 && use.size == kib(64)));
}

}  // namespace
}  // namespace far::cli
