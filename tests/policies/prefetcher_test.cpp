#include "policies/prefetcher.h"

#include "tests/policies/simulation.h"
#include "tests/support/catch.h"

namespace far::test {
namespace {

constexpr std::int64_t kBudget = 16384;
constexpr std::int64_t kHeap = 4 * kBudget;
constexpr Pages kRoom{8192};

Simulation memory_with(const std::string& prefetch) {
  return {{.prefetch = prefetch}, kHeap, kBudget};
}

Window miss(Prefetcher& prefetcher, std::int64_t line) {
  return prefetcher.on_access({line}, kRoom).windows[0];
}

Window reach_marker(Prefetcher& prefetcher, const Window& window) {
  return prefetcher.on_access({window.marker.value(), 0, Access::Kind::prefetched}, kRoom)
      .windows[0];
}

std::int64_t end_of(const Window& window) { return window.first + window.stride * window.count; }

/// The share of a walk's reads that miss, with a random read after every `stray_every` of them.
double walk_miss_ratio(const std::string& prefetch, std::int64_t stride, std::int64_t stray_every) {
  Simulation memory = memory_with(prefetch);
  Dice dice(1);
  const std::int64_t reads = std::min<std::int64_t>(kHeap / std::abs(stride), 4000);
  std::int64_t misses = 0;
  for (std::int64_t read = 0; read < reads; ++read) {
    misses += memory.read((stride > 0 ? 0 : kHeap - 1) + read * stride) ? 1 : 0;
    if (stray_every > 0 && read % stray_every == 0) memory.read(dice.below(kHeap));
  }
  return ratio(misses, reads);
}

TEST_CASE("each prefetcher follows the patterns that it is for") {
  CHECK(walk_miss_ratio("none", 1, 0) == 1);
  CHECK(std::abs(walk_miss_ratio("next", 1, 0) - 1.0 / 9) < 0.001);
  CHECK(walk_miss_ratio("next", 16, 0) == 1);
  CHECK(walk_miss_ratio("readahead", 1, 10) < 0.02);
  CHECK(walk_miss_ratio("readahead", -1, 0) == 1);
  CHECK(walk_miss_ratio("stride", -7, 0) < 0.01);

  CHECK(walk_miss_ratio("leap", -7, 10) < 0.05);
}

TEST_CASE("auto follows strides either way, with stray reads between") {
  const std::int64_t stride = GENERATE(1, -1, 2, -3, 10, -33);
  const std::int64_t stray_every = GENERATE(0, 1, 10);
  CAPTURE(stride, stray_every);
  CHECK(walk_miss_ratio("auto", stride, stray_every) < 0.03);
}

TEST_CASE("readahead grows its window at each marker, up to its limit") {
  const auto readahead = make_prefetcher("readahead", Pages{1});
  CHECK(miss(*readahead, 100).count == 0);
  Window window = miss(*readahead, 101);
  std::int64_t next = 102;
  for (const std::uint32_t size : {4, 16, 32, 64, 128, 128}) {
    CHECK((window.first == next && window.count == size));
    next = end_of(window);
    window = reach_marker(*readahead, window);
  }
}

TEST_CASE("leap needs a majority, grows while it is used, and halves to nothing when it is not") {
  const auto leap = make_prefetcher("leap", Pages{1});
  const bool by_marker = GENERATE(true, false);
  for (std::int64_t step = 0; step < 5; ++step) CHECK(miss(*leap, 1000 + 3 * step).count == 0);
  Window window = miss(*leap, 1015);
  for (const std::uint32_t size : {1, 2, 4, 8, 16, 32, 32}) {
    CHECK((window.stride == 3 && window.count == size));
    window = by_marker ? reach_marker(*leap, window) : miss(*leap, end_of(window));
  }
  Dice dice(2);
  for (const std::uint32_t size : {16, 8, 4, 2, 1, 0, 0}) {
    CHECK(miss(*leap, 10000 + dice.below(1 << 30)).count == size);
  }
}

TEST_CASE("leap looks back 32 accesses, unseen ones included, when the newest show no trend") {
  const auto resumes_after = [](int strays) {
    const auto leap = make_prefetcher("leap", Pages{1});
    Window window;
    for (std::int64_t line = 1000; window.count == 0; line += 5) window = miss(*leap, line);
    for (int round = 0; round < 6; ++round) window = reach_marker(*leap, window);
    Dice dice(3);
    for (int stray = 0; stray < strays; ++stray) miss(*leap, dice.below(1 << 30));
    miss(*leap, 500000);
    return miss(*leap, 500005).count > 0;
  };
  CHECK(resumes_after(14));
  CHECK_FALSE(resumes_after(15));
}

TEST_CASE("auto grows a scan in either direction to whole chunks, with few markers") {
  const bool backwards = GENERATE(false, true);
  Simulation memory = memory_with("auto");
  for (std::int64_t read = 77; read < kHeap; ++read) {
    memory.read(backwards ? kHeap - 1 - read : read);
  }
  CHECK(memory.misses <= 4);
  CHECK(ratio(memory.in_whole_chunks, memory.fetched) > 0.98);
  CHECK(memory.reports < kHeap / 1024 + 30);
}

TEST_CASE("auto takes a scan of several rows at once for one scan") {
  const std::int64_t row = GENERATE(2, 3, 4);
  const bool forwards = GENERATE(true, false);
  CAPTURE(row, forwards);
  constexpr std::int64_t kRows = 8;
  Simulation memory = memory_with("auto");
  for (std::int64_t block = 0; block + kRows * row <= kHeap; block += kRows * row) {
    for (std::int64_t read = 0; read < kRows * row; ++read) {
      const std::int64_t page = block + read % kRows * row + read / kRows;
      memory.read(forwards ? page : kHeap - 1 - page);
    }
  }
  CHECK(memory.misses + memory.reports < kHeap / 100);
  CHECK(ratio(memory.in_whole_chunks, kHeap) > 0.9);
}

TEST_CASE("auto joins the odd and even lines of a scan, even after many false starts") {
  Simulation memory = memory_with("auto");
  const bool backwards = GENERATE(false, true);
  const auto read = [&](std::int64_t line) { memory.read(backwards ? kHeap - 1 - line : line); };
  std::int64_t line = 0;
  for (int walk = 0; walk < 40; ++walk, line += 100 + walk) {
    for (std::int64_t step = 0; step < 4; ++step) read(line + step);
  }
  for (const std::int64_t end = line + 400; line < end; line += 2) read(line);
  for (; line < kHeap; ++line) read(line);
  CHECK(ratio(memory.in_whole_chunks, memory.fetched) > 0.9);
}

TEST_CASE("auto expects long scans after long ones, until short ones follow") {
  Simulation memory = memory_with("auto");
  std::int64_t next = 0;
  const auto fetched_for = [&](std::int64_t length) {
    memory.reset_counts();
    for (std::int64_t page = 0; page < length; ++page) memory.read(next + page);
    next += kHeap / 5 / 512 * 512;
    return memory.fetched;
  };
  CHECK(fetched_for(60) < 200);
  fetched_for(2000);
  CHECK(fetched_for(60) >= 512);
  fetched_for(60);
  fetched_for(60);
  CHECK(fetched_for(60) < 200);
}

TEST_CASE("auto follows interleaved scans, of one thread or of many") {
  const auto [scans, threads] = GENERATE(table<int, int>({{3, 1}, {12, 1}, {16, 4}, {32, 32}}));
  Simulation memory = memory_with("auto");
  const std::int64_t length = kHeap / scans;
  for (std::int64_t step = 0; step < length; ++step) {
    for (int scan = 0; scan < scans; ++scan) {
      const std::int64_t offset = scan % 2 == 0 ? step : length - 1 - step;
      memory.read(scan * length + offset, 4000 + scan % threads);
    }
  }
  CAPTURE(scans, threads);
  CHECK(ratio(memory.misses, kHeap) < 0.02);
  CHECK(ratio(memory.fetched, kHeap) < 1.1);
}

TEST_CASE("auto fetches little beyond the misses of random reads, even just after a scan") {
  const std::int64_t object_pages = GENERATE(1, 2, 3, 5);
  const bool skewed = GENERATE(false, true);
  const Zipf zipf(kHeap - object_pages);
  Simulation memory = memory_with("auto");
  for (std::int64_t page = 0; page < kHeap / 2; ++page) memory.read(page);
  memory.reset_counts();
  Dice dice(4);
  while (memory.misses < 40000) {
    const std::int64_t first = skewed ? zipf.draw(dice) : dice.below(kHeap - object_pages);
    for (std::int64_t page = 0; page < object_pages; ++page) memory.read(first + page);
  }
  CAPTURE(object_pages, skewed);
  CHECK(ratio(memory.fetched, memory.misses) < 1.2);
}

TEST_CASE("auto follows runs of a few dozen pages, even after many false starts") {
  Simulation memory = memory_with("auto");
  Dice dice(7);
  std::int64_t run_misses = 0;
  constexpr std::int64_t kRuns = 100;
  for (int run = 0; run < kRuns; ++run) {
    for (int object = 0; object < 10; ++object) {
      const std::int64_t first = dice.below(kHeap - 4);
      for (std::int64_t page = 0; page < 4; ++page) memory.read(first + page);
    }
    const std::int64_t first = dice.below(kHeap - 30);
    for (std::int64_t page = 0; page < 30; ++page) run_misses += memory.read(first + page) ? 1 : 0;
  }
  CHECK(run_misses < 10 * kRuns);
}

TEST_CASE("auto is not fooled when a few large lines make random misses look evenly spaced") {
  const auto prefetcher = make_prefetcher("auto", kChunkPages);
  Dice dice(5);
  std::int64_t fetched = 0;
  for (int read = 0; read < 10000; ++read) fetched += miss(*prefetcher, dice.below(256)).count;
  CHECK(fetched < 1000);
}

/// Drives auto along a forward scan from marker to marker.
struct Scan {
  void report(std::int64_t line, Access::Kind kind) {
    position = line;
    for (const Window& window : prefetcher->on_access({line, thread, kind}, kRoom).windows) {
      if (window.count == 0) continue;
      markers.push_back(window.marker.value());
      latest = window;
    }
  }

  void step(std::int64_t offset = 0) {
    if (markers.empty()) return report(position + 1, Access::Kind::miss);
    const std::int64_t marker = markers.front();
    markers.erase(markers.begin());
    report(marker + offset, Access::Kind::prefetched);
  }

  std::int64_t ahead() const { return std::max<std::int64_t>(end_of(latest) - position - 1, 0); }

  Prefetcher* prefetcher = nullptr;
  std::int64_t position = 0;
  std::uint32_t thread = 0;
  std::vector<std::int64_t> markers;
  Window latest;
};

TEST_CASE("a grown scan keeps its pace through whatever the pager reports") {
  const auto prefetcher = make_prefetcher("auto", Pages{1});
  Scan scan{prefetcher.get(), 1000};
  for (int step = 0; step < 50; ++step) scan.step();
  REQUIRE(scan.latest.count == 2048);

  SECTION("any line of the marker's chunk") {
    for (int step = 0; step < 10; ++step) scan.step(300);
  }
  SECTION("a line in flight, again and again") {
    const std::int64_t end = end_of(scan.latest);
    const std::int64_t line = scan.position + 1;
    for (int again = 0; again < 10; ++again) scan.report(line, Access::Kind::prefetched);
    CHECK(end_of(scan.latest) == end);
  }
  SECTION("no markers, because those lines were local") {
    scan.report(end_of(scan.latest), Access::Kind::miss);
  }
  SECTION("a long local stretch") {
    scan.position = end_of(scan.latest) + 3000;
    scan.markers.clear();
    for (int step = 0; step < 4; ++step) scan.step();
  }
  SECTION("another thread taking over") {
    scan.thread = 5;
    for (int step = 0; step < 10; ++step) scan.step();
  }
  CHECK(scan.ahead() >= 2048);
  CHECK((scan.latest.first % 512 == 0 && scan.latest.count % 512 == 0));
}

TEST_CASE("all of auto's streams together stay within about twice the room") {
  const auto prefetcher = make_prefetcher("auto", Pages{1});
  std::vector<Scan> scans;
  for (std::uint32_t at = 0; at < 10; ++at) {
    scans.push_back({prefetcher.get(), (at + 1L) << 24U, at % 3});
  }
  for (int round = 0; round < 100; ++round) {
    std::int64_t ahead = 0;
    for (Scan& scan : scans) {
      scan.step();
      ahead += scan.ahead();
    }
    REQUIRE(ratio(ahead, kRoom.count) < 2.5);
  }
  for (const Scan& scan : scans) CHECK(scan.latest.count >= 512);
}

TEST_CASE("with drop-behind, a scan holds little more than what is fetched ahead") {
  for (const std::string_view name : prefetcher_names().subspan(1)) {
    Simulation memory({.replace = "drop-behind", .prefetch = std::string(name)}, kHeap, kBudget);
    for (std::int64_t page = 0; page < kBudget; ++page) memory.read(page);
    CAPTURE(name);
    CHECK(memory.held() < kBudget / 4);
    CHECK(ratio(memory.fetched, kBudget) < 1.15);
  }
}

bool is_well_formed(const Window& window, const Access& access, std::int64_t room_lines) {
  if (window.count == 0) return !window.marker;
  if (window.stride == 0 || (std::abs(window.stride) > 1 && window.count > 256)) return false;
  const std::int64_t last = end_of(window) - window.stride;
  const std::int64_t marker = window.marker.value_or(window.first) - window.first;
  return std::min(window.first, last) >= 0 && (window.first - access.line) / window.stride > 0 &&
         (last - access.line) / window.stride <= room_lines && marker % window.stride == 0 &&
         marker / window.stride >= 0 && marker / window.stride < window.count;
}

TEST_CASE("whatever it is told, every prefetcher stays ahead of the access and within the room") {
  const Pages line{GENERATE(1U, 16U, 512U)};
  for (const std::string_view name : prefetcher_names()) {
    const auto prefetcher = make_prefetcher(name, line);
    Dice dice(6);
    Access access;
    Window latest;
    Pages room;
    std::int64_t stride = 1;
    for (int step = 0; step < 20000; ++step) {
      if (dice.below(100) == 0) room = Pages(dice.below(2 << dice.below(15)));
      if (dice.below(40) == 0) {
        access = {dice.below(2L << dice.below(35)),
                  static_cast<std::uint32_t>(dice.below(1 << 22))};
        stride = dice.below(7) - 3;
        latest = {};
      }
      const bool reported = latest.marker && dice.below(8) > 0;
      access.kind = reported ? Access::Kind::prefetched : Access::Kind::miss;
      access.line = reported ? *latest.marker : std::abs(access.line + stride);
      latest = {};
      for (const Window& window : prefetcher->on_access(access, room).windows) {
        if (!is_well_formed(window, access, static_cast<std::int64_t>(room.count / line.count))) {
          CAPTURE(name, line.count, step, access.line, window.first, window.stride, window.count);
          FAIL("a bad window for a room of " << room.count);
        }
        if (window.count > 0) latest = window;
      }
    }
  }
}

}  // namespace
}  // namespace far::test
