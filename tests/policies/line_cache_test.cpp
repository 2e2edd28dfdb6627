#include "policies/line_cache.h"

#include <map>

#include "policies/replace/sets.h"
#include "tests/policies/simulation.h"
#include "tests/support/catch.h"

namespace far::test {
namespace {

constexpr Instant kStart{std::chrono::seconds(1)};
constexpr std::int64_t kBudget = 4096;

std::unique_ptr<LineCache> cache_of(const std::string& replace, std::uint32_t ways = 0) {
  return make_line_cache({.ways = ways, .replace = replace}, Pages{8});
}

void add(LineCache& cache, LineId line, bool prefetched = false, Ghost ghost = Ghost::none) {
  cache.insert(line, {line, Pages{1}, prefetched, ghost}, kStart);
}

std::vector<LineId> drain(LineCache& cache) {
  std::vector<LineId> order;
  while (const auto victim = cache.take_coldest()) order.push_back(victim->line);
  return order;
}

/// Line 0 leaves, and is missed again at once.
void add_missed_again(LineCache& cache) {
  add(cache, 0);
  add(cache, 1);
  const Victim victim = cache.take_coldest().value();
  add(cache, victim.line, false, victim.ghost);
  cache.erase(1);
}

TEST_CASE("fifo ignores a quick return, and clock gives a second chance for it") {
  const auto order_after_return = [](const std::string& replace) {
    const auto cache = cache_of(replace);
    add_missed_again(*cache);
    for (const LineId line : {1, 2}) add(*cache, line);
    return drain(*cache);
  };
  CHECK(order_after_return("fifo") == std::vector<LineId>{0, 1, 2});
  CHECK(order_after_return("clock") == std::vector<LineId>{1, 2, 0});
}

TEST_CASE("a line missed again soon outlasts newer ones under clock and s3-fifo") {
  const auto cache = cache_of(GENERATE("clock", "s3-fifo"));
  for (LineId line = 0; line < 80; line += 10) add(*cache, line);
  const Victim victim = cache->take_coldest().value();
  add(*cache, victim.line, false, victim.ghost);
  for (LineId line = 80; line < 160; line += 10) {
    add(*cache, line);
    CHECK(cache->take_coldest().value().line != victim.line);
  }
}

TEST_CASE("only drop-behind gives up a prefetched line once its stream has passed") {
  for (const std::string_view name : replacement_names()) {
    const auto cache = cache_of(std::string(name));
    add(*cache, 0);
    add(*cache, 1, true);
    add(*cache, 2, true);
    cache->on_passed(0);
    cache->on_passed(1);
    REQUIRE(cache->has_displaced() == (name == "drop-behind"));
    if (name == "drop-behind") CHECK(cache->take_displaced(kStart).value().line == 1);
    CHECK_FALSE(cache->take_displaced(kStart));
  }
}

TEST_CASE("a full set displaces a line, after a grace, while other sets have room") {
  const std::uint32_t ways = GENERATE(1, 2, 4);
  const auto cache = cache_of("fifo", ways);
  const std::uint32_t sets = 8 / ways;
  add(*cache, 1);
  for (LineId way = 0; way < ways; ++way) add(*cache, way * sets);
  CHECK_FALSE(cache->has_displaced());
  add(*cache, ways * sets);
  CHECK(cache->has_displaced());
  CHECK_FALSE(cache->take_displaced(kStart + kDisplacedGrace / 2));
  CHECK(cache->take_displaced(kStart + kDisplacedGrace).value().line == 0);
  CHECK_FALSE(cache->has_displaced());
}

TEST_CASE("the replacement policy chooses within a set") {
  const auto cache = cache_of("clock", 2);
  add_missed_again(*cache);
  add(*cache, 4);
  add(*cache, 8);
  CHECK(cache->take_displaced(kStart + kDisplacedGrace).value().line == 4);
}

TEST_CASE("s3-fifo joins the shreds of a chunk, but not a settled hot set") {
  const auto cache = cache_of("s3-fifo");
  std::vector<LineId> parts;
  for (LineId line = 0; line < 200; line += 10) add(*cache, parts.emplace_back(line));
  SECTION("just after they came") {
    REQUIRE(cache->join(parts));
    CHECK(drain(*cache) == std::vector<LineId>{0});
  }
  SECTION("long after") {
    for (int chunk = 0; chunk < 100; ++chunk) cache->insert(1, {.size = kChunkPages}, kStart);
    cache->erase(1);
    REQUIRE_FALSE(cache->join(parts));
    CHECK(drain(*cache) == parts);
  }
}

/// Makes random calls, and keeps its own list of what the cache must hold.
class Model {
 public:
  Model(std::string_view replace, std::uint32_t ways)
      : ways_(ways),
        cache_(make_line_cache({.ways = ways, .replace = std::string(replace)}, Pages{kLines})) {}

  void step() {
    const auto line = static_cast<LineId>(dice_.below(4 * kLines));
    const std::int64_t action = dice_.below(10);
    now_ += std::chrono::microseconds(dice_.below(100));
    if (action < 5 && !keys_.contains(line)) insert(line);
    if (action == 5 || action == 6) cache_->on_passed(line);
    if (action == 7) {
      cache_->erase(line);
      keys_.erase(line);
    }
    if (action == 8 && !take(cache_->take_coldest())) REQUIRE(keys_.empty());
    if (action == 9) take(cache_->take_displaced(now_));
  }

  void check_sets() {
    now_ += kDisplacedGrace;
    while (cache_->has_displaced()) REQUIRE(take(cache_->take_displaced(now_)));
    if (ways_ == 0) return;
    std::map<std::uint64_t, std::uint32_t> members;
    for (const auto& [line, key] : keys_) REQUIRE(++members[key % (kLines / ways_)] <= ways_);
  }

  void check_drains() {
    while (take(cache_->take_coldest())) {
    }
    CHECK(keys_.empty());
  }

 private:
  static constexpr std::uint64_t kLines = 48;

  void insert(LineId line) {
    keys_[line] = dice_.below(1000);
    const Pages size(ways_ == 0 ? 1 + dice_.below(512) : 1);
    cache_->insert(line, {keys_[line], size, dice_.below(2) == 0, ghosts_[line]}, now_);
  }

  bool take(std::optional<Victim> victim) {
    if (!victim) return false;
    REQUIRE(keys_.erase(victim->line) == 1);
    REQUIRE(static_cast<std::uint32_t>(victim->ghost) < 1U << 28U);
    ghosts_[victim->line] = victim->ghost;
    return true;
  }

  std::uint32_t ways_;
  std::unique_ptr<LineCache> cache_;
  std::map<LineId, std::uint64_t> keys_;
  std::map<LineId, Ghost> ghosts_;
  Dice dice_{1};
  Instant now_;
};

TEST_CASE("every cache yields each line once and keeps its sets within their ways") {
  const std::uint32_t ways = GENERATE(0, 1, 3, 16);
  for (const std::string_view name : replacement_names()) {
    CAPTURE(name, ways);
    Model model(name, ways);
    for (int step = 1; step <= 10050; ++step) {
      model.step();
      if (step % 100 == 0) model.check_sets();
    }
    model.check_drains();
  }
}

/// Reads a hot set of half the budget, one page for each page of a cyclic scan.
double hot_miss_ratio(const SectionConfig& section, std::int64_t scan_pages, bool preloaded) {
  constexpr std::int64_t kHot = kBudget / 2;
  constexpr std::int64_t kReads = 12 * kBudget;
  Simulation memory(section, kHot + scan_pages, kBudget);
  for (std::int64_t page = 0; preloaded && page < kHot; page += 512) memory.preload(page, 512);
  Dice dice(2);
  std::int64_t misses = 0;
  for (std::int64_t read = 0; read < 2 * kReads; ++read) {
    memory.read(kHot + read % scan_pages);
    if (memory.read(dice.below(kHot)) && read >= kReads) ++misses;
  }
  return ratio(misses, kReads);
}

TEST_CASE("a hot set survives a scan under s3-fifo, and not under fifo") {
  const std::int64_t scan_pages = kBudget * GENERATE(11, 20, 40, 300) / 10;
  CAPTURE(scan_pages);
  CHECK(hot_miss_ratio({}, scan_pages, false) < 0.05);
  CHECK(hot_miss_ratio({}, scan_pages, true) < 0.06);
  CHECK(hot_miss_ratio({.prefetch = "none"}, scan_pages, false) < 0.05);
  CHECK(hot_miss_ratio({.replace = "fifo"}, scan_pages, false) > 0.3);
}

TEST_CASE("with Zipf reads and half the pages local, s3-fifo comes near the ideal hit ratio") {
  const Zipf zipf(2 * kBudget);
  const auto miss_ratio = [&](const std::string& replace) {
    constexpr std::int64_t kReads = 60 * kBudget;
    Simulation memory({.replace = replace}, 2 * kBudget, kBudget);
    Dice dice(3);
    for (std::int64_t read = 0; read < 2 * kReads; ++read) {
      if (read == kReads) memory.reset_counts();
      memory.read(zipf.draw(dice));
    }
    return ratio(memory.misses, kReads);
  };
  const double missed = miss_ratio("s3-fifo");
  CHECK(missed < zipf.ideal_miss_ratio(kBudget) + 0.025);
  CHECK(missed < 0.75 * miss_ratio("fifo"));
}

TEST_CASE("an old hot set gives way to a new one, read at random or in a loop") {
  constexpr std::int64_t kHot = kBudget * 3 / 4;
  const bool loops = GENERATE(false, true);
  Simulation memory({}, 8 * kBudget, kBudget);
  Dice dice(4);
  for (std::int64_t read = 0; read < 20 * kBudget; ++read) {
    memory.read(dice.below(kHot));
    memory.read(4 * kBudget + read % (4 * kBudget));
  }
  const std::int64_t warm = (loops ? 60 : 20) * kHot;
  for (std::int64_t read = 0; read < warm + kHot; ++read) {
    if (read == warm) memory.reset_counts();
    memory.read(kBudget + (loops ? read % kHot : dice.below(kHot)));
  }
  CAPTURE(loops);
  CHECK(ratio(memory.fetched, kHot) < 0.05);
}

TEST_CASE("lines fetched ahead of a scan are not evicted for a hot set that wants all the room") {
  Simulation memory({}, 20 * kBudget, kBudget);
  Dice dice(5);
  std::int64_t scan_misses = 0;
  for (std::int64_t page = 2 * kBudget; page < 20 * kBudget; ++page) {
    scan_misses += memory.read(page) ? 1 : 0;
    memory.read(dice.below(kBudget));
  }
  CHECK(scan_misses < 20);
}

}  // namespace
}  // namespace far::test
