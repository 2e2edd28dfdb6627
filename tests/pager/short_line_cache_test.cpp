#include "client/pager/lines/short_line_cache.h"

#include <random>

#include "tests/fuzz/scripted_space.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

constexpr std::uint64_t kLine = 256;

/// Line number N holds N in its first word.
class NumberedLines {
 public:
  NumberedLines(std::uint32_t ways, const char* replace, std::uint64_t sets)
      : cache((space_.connect(mib(96)), space_), 0,
              {.short_lines = ShortLines{Bytes{kLine}, ways}, .replace = replace}, mib(80).count,
              mib(16).count) {
    grow(sets);
  }

  shim::LineCacheHead& head() {
    return reinterpret_cast<shim::LineArea*>(space_.line_area().data())->caches.front();
  }
  void grow(std::uint64_t sets) {
    cache.ask_to_grow(sets);
    REQUIRE(!cache.try_to_grow());
    head().growth_done = head().growth_asked.load();
    REQUIRE(cache.try_to_grow());
  }
  bool has(std::uint64_t number) const {
    const std::byte* bytes = cache.find(address_of(number));
    if (bytes != nullptr && std::memcmp(bytes, &number, sizeof number) != 0) FAIL("a wrong line");
    return bytes != nullptr;
  }
  /// Returns whether it was there.
  bool use(std::uint64_t number) {
    if (has(number)) return cache.use(address_of(number)) != nullptr;
    std::array<std::byte, kLine> bytes{};
    std::memcpy(bytes.data(), &number, sizeof number);
    cache.insert(cache.make_room(address_of(number), {}, false), address_of(number), bytes.data());
    return false;
  }
  static std::uint64_t address_of(std::uint64_t number) { return gib(1).count + number * kLine; }

 private:
  fuzz::ScriptedSpace space_;

 public:
  ShortLineCache cache;
};

TEST_CASE("a cache of short lines keeps them all as it grows, and drops a page's at any size") {
  std::mt19937_64 random(1);
  NumberedLines lines(GENERATE(1U, 3U, 16U), "s3-fifo", 1);
  constexpr std::uint64_t kLines = 2048;
  const auto held = [&] {
    std::vector<std::uint64_t> numbers;
    for (std::uint64_t number = 0; number < kLines; ++number) {
      if (lines.has(number)) numbers.push_back(number);
    }
    return numbers;
  };
  std::set<PageNumber> dropped;
  for (int round = 0; round < 40; ++round) {
    for (int count = 0; count < 200; ++count) {
      const std::uint64_t number = random() % kLines;
      if (!dropped.contains(PageNumber::containing(lines.address_of(number)))) lines.use(number);
    }
    const std::vector before = held();
    REQUIRE(!before.empty());
    lines.grow(lines.cache.sets() + 1 + random() % 20);
    REQUIRE(held() == before);
    lines.cache.drop(
        *dropped.insert(PageNumber::containing(lines.address_of(before.front()))).first);
    if (round % 3 == 0) lines.cache.shrink(1 + random() % lines.cache.sets());
    for (const std::uint64_t number : held()) {
      REQUIRE(!dropped.contains(PageNumber::containing(lines.address_of(number))));
    }
  }
}

TEST_CASE("fifo evicts a line that is in use, clock spares it once, and s3-fifo through a scan") {
  const auto outlives = [](const char* replace) {
    NumberedLines lines(4, replace, 1);
    for (int count = 0; count < 4; ++count) lines.use(0);
    std::uint64_t others = 0;
    while (lines.has(0) && others < 1000) lines.use(++others);
    return others;
  };
  CHECK(outlives("fifo") == 4);
  CHECK(outlives("clock") > 4);
  CHECK(outlives("clock") <= 8);
  CHECK(outlives("s3-fifo") > 40);
  CHECK(outlives("s3-fifo") < 60);
}

TEST_CASE("a line that is asked for twice at once is cached once") {
  NumberedLines lines(4, "fifo", 1);
  const std::uint64_t address = lines.address_of(0);
  const std::array frames{lines.cache.make_room(address, {}, true),
                          lines.cache.make_room(address, {}, true)};
  REQUIRE(frames[0] != frames[1]);
  const std::array<std::byte, kLine> zeros{};
  for (const std::uint64_t frame : frames) lines.cache.insert(frame, address, zeros.data());
  REQUIRE(lines.has(0));
  lines.cache.drop(PageNumber::containing(address));
  CHECK(!lines.has(0));
}

}  // namespace
}  // namespace far::testing
