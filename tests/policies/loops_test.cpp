// What the default config keeps local and fetches ahead, judged by counts.

#include <functional>
#include <list>

#include "tests/policies/simulation.h"
#include "tests/support/catch.h"

namespace far::test {
namespace {

constexpr std::int64_t kMib = 256;
constexpr std::int64_t kChunk = kChunkPages.count;

struct Span {
  std::int64_t first = 0;
  std::int64_t count = 0;
};
using Pass = std::function<void(Simulation&, Span)>;

void scan(Simulation& memory, Span span) {
  for (std::int64_t page = 0; page < span.count; ++page) memory.read(span.first + page);
}

void scan_backwards(Simulation& memory, Span span) {
  for (std::int64_t page = span.count; page-- > 0;) memory.read(span.first + page);
}

void scan_three_arrays(Simulation& memory, Span span) {
  const std::int64_t length = span.count / 3;
  for (std::int64_t page = 0; page < length; ++page) {
    for (const int array : {0, 1, 2}) memory.read(span.first + array * length + page);
  }
}

/// Each takes an equal part, and they run in turns of random length.
void scan_with_threads(Simulation& memory, Span span, std::int64_t threads) {
  Dice dice(memory.held());
  const std::int64_t part = span.count / threads;
  for (std::vector<std::int64_t> done(threads); std::ranges::min(done) < part;) {
    const auto thread = static_cast<std::uint32_t>(dice.below(threads));
    for (std::int64_t turn = dice.below(600); turn > 0 && done[thread] < part; --turn) {
      memory.read(span.first + thread * part + done[thread]++, thread);
    }
  }
}

void scan_with_two_threads(Simulation& memory, Span span) { scan_with_threads(memory, span, 2); }

Simulation filled(std::int64_t heap, std::int64_t budget) {
  Simulation memory({}, heap, budget);
  memory.keep_slack();
  memory.fill(0, heap);
  return memory;
}

std::int64_t fetched_by(Simulation& memory, const Pass& pass, Span span) {
  memory.reset_counts();
  pass(memory, span);
  return memory.fetched;
}

std::int64_t allowance(std::int64_t size, std::int64_t budget) {
  return (size - budget) * 12 / 10 + 8 * kMib;
}

TEST_CASE("each pass of a loop after the second fetches little more than what does not fit") {
  const std::int64_t size = kMib * GENERATE(200, 512);
  const std::int64_t budget = size * GENERATE(25, 50, 75, 95) / 100;
  Simulation memory = filled(size, budget);
  for (int pass = 1; pass <= 14; ++pass) {
    const std::int64_t fetched = fetched_by(memory, scan, {0, size});
    if (pass <= 2) continue;
    CAPTURE(size, budget, pass);
    REQUIRE((size - budget <= fetched && fetched <= allowance(size, budget)));
    REQUIRE(ratio(memory.in_whole_chunks, fetched) > (pass == 3 ? 0.85 : 0.99));
    REQUIRE(memory.misses <= 4);
  }
}

TEST_CASE("so does the average pass backwards, over three arrays at once, or by two threads") {
  const int kind = GENERATE(0, 1, 2);
  const Pass pass = std::array{scan_backwards, scan_three_arrays, scan_with_two_threads}.at(kind);
  constexpr std::int64_t kSize = 200 * kMib;
  constexpr std::int64_t kPasses = 12;
  const std::int64_t budget = kSize * GENERATE(25, 50, 75, 95) / 100;
  Simulation memory = filled(kSize, budget);
  for (int warm = 0; warm < 2; ++warm) pass(memory, {0, kSize});
  memory.reset_counts();
  for (int counted = 0; counted < kPasses; ++counted) pass(memory, {0, kSize});
  CAPTURE(kind, budget);
  CHECK(memory.fetched / kPasses <= allowance(kSize, budget));
  CHECK(ratio(memory.in_whole_chunks, memory.fetched) > 0.9);
  CHECK(memory.misses / kPasses <= 5);
}

TEST_CASE("many threads that each scan a part keep part of the loop local too") {
  constexpr std::int64_t kSize = 2048 * kMib;
  const int threads = GENERATE(4, 16, 64);
  Simulation memory = filled(kSize, kSize / 2);
  for (int warm = 0; warm < 2; ++warm) scan_with_threads(memory, {0, kSize}, threads);
  memory.reset_counts();
  constexpr std::int64_t kPasses = 3;
  for (int pass = 0; pass < kPasses; ++pass) scan_with_threads(memory, {0, kSize}, threads);
  CAPTURE(threads);
  // Beyond 16, there are too few buffers to hold a marker back for each.
  CHECK(memory.fetched / kPasses <= (threads <= 16 ? allowance(kSize, kSize / 2) : kSize * 7 / 8));
}

TEST_CASE("a loop takes the room of a hot set that has ended, but not of one that goes on") {
  constexpr std::int64_t kSize = 200 * kMib;
  constexpr std::int64_t kHot = 40 * kMib;
  const std::int64_t budget = kSize * GENERATE(50, 75, 95) / 100;
  Simulation memory = filled(kHot + kSize, budget);
  Dice dice(5);
  const auto hot_misses = [&] {
    std::int64_t misses = 0;
    for (std::int64_t read = 0; read < 3 * kHot; ++read) misses += memory.read(dice.below(kHot));
    return misses;
  };
  for (int pass = GENERATE(0, 3); pass > 0; --pass) scan(memory, {kHot, kSize});
  REQUIRE(hot_misses() > kHot / 2);
  CAPTURE(budget);
  constexpr std::int64_t kPasses = 6;
  SECTION("ended") {
    for (int pass = 0; pass < kPasses; ++pass) scan(memory, {kHot, kSize});
    memory.reset_counts();
    for (int pass = 0; pass < kPasses; ++pass) scan(memory, {kHot, kSize});
    CHECK(memory.fetched / kPasses <= allowance(kSize, budget) + 4 * kMib);
  }
  SECTION("going on") {
    for (int pass = 0; pass < 2 * kPasses; ++pass) {
      scan(memory, {kHot, kSize});
      REQUIRE(hot_misses() < kHot / (pass == 0 ? 10 : 100));
    }
  }
}

TEST_CASE("a loop takes the room of newer data that it never reads") {
  constexpr std::int64_t kSize = 200 * kMib;
  constexpr std::int64_t kBudget = kSize / 2;
  Simulation memory = filled(kSize + kMib * GENERATE(40, 80), kBudget);
  for (int warm = 0; warm < 2; ++warm) scan(memory, {0, kSize});
  CHECK(fetched_by(memory, scan, {0, kSize}) <= allowance(kSize, kBudget));
}

TEST_CASE("a loop that ends gives up its room within two passes") {
  constexpr std::int64_t kSize = 200 * kMib;
  constexpr std::int64_t kBudget = kSize / 2;
  const Span old_loop{kSize, kSize};
  Simulation memory = filled(2 * kSize, kBudget);
  for (int pass = GENERATE(3, 12); pass > 0; --pass) scan(memory, old_loop);
  Dice dice(1);
  const Pass at_random = [&](Simulation&, Span span) {
    for (std::int64_t read = 0; read < 3 * span.count; ++read) memory.read(dice.below(span.count));
  };
  const auto third_pass = [&](const Pass& pass, Span span) {
    REQUIRE(fetched_by(memory, pass, span) > span.count / 2);
    pass(memory, span);
    return fetched_by(memory, pass, span);
  };
  SECTION("to a loop that fits") { CHECK(third_pass(scan, {0, 70 * kMib}) <= 8 * kMib); }
  SECTION("to one that does not") {
    CHECK(third_pass(scan, {0, kSize}) <= allowance(kSize, kBudget));
  }
  SECTION("to a hot set") { CHECK(third_pass(at_random, {0, 70 * kMib}) <= kMib); }
}

TEST_CASE("a loop over tensors out of address order, each read in strides, seldom waits") {
  Dice dice(2);
  std::vector<Span> tensors;
  std::int64_t heap = 0;
  for (; heap < 400 * kMib; heap += tensors.back().count) {
    tensors.push_back({heap, kChunk * (1 + dice.below(5))});
  }
  for (std::size_t at = 1; at < tensors.size(); ++at) {
    std::swap(tensors[at], tensors[dice.below(static_cast<std::int64_t>(at) + 1)]);
  }
  const std::int64_t stride = GENERATE(1, 3);
  const Pass infer = [&](Simulation& memory, Span) {
    for (const Span tensor : tensors) {
      for (std::int64_t column = 0; column < stride; ++column) {
        for (auto page = column; page < tensor.count; page += stride)
          memory.read(tensor.first + page);
      }
    }
  };
  Simulation memory = filled(heap, heap / 2);
  for (int warm = 0; warm < 8; ++warm) infer(memory, {});
  memory.reset_counts();
  constexpr std::int64_t kPasses = 8;
  for (int counted = 0; counted < kPasses; ++counted) infer(memory, {});
  CAPTURE(stride);
  CHECK(memory.fetched / kPasses <= allowance(heap, heap / 2));
  CHECK(ratio(memory.in_whole_chunks, memory.fetched) > 0.99);
  CHECK(memory.misses / kPasses <= std::ssize(tensors) / 5);
}

TEST_CASE("random reads of what a loop went through come a page at a time") {
  constexpr std::int64_t kSize = 200 * kMib;
  Simulation memory = filled(kSize, kSize * GENERATE(25, 95) / 100);
  for (int pass = 0; pass < 4; ++pass) scan(memory, {0, kSize});
  memory.reset_counts();
  Dice dice(3);
  while (memory.misses < 40000) memory.read(dice.below(kSize));
  CHECK(ratio(memory.fetched, memory.misses) < 1.1);
}

class TrueLru {
 public:
  TrueLru(std::int64_t pages, std::size_t capacity) : places_(pages), capacity_(capacity) {}

  bool misses(std::int64_t page) {
    const bool is_missing = !places_[page];
    if (!is_missing) order_.erase(*places_[page]);
    places_[page] = order_.insert(order_.end(), page);
    if (order_.size() > capacity_) {
      places_[order_.front()].reset();
      order_.pop_front();
    }
    return is_missing;
  }

 private:
  std::list<std::int64_t> order_;
  std::vector<std::optional<std::list<std::int64_t>::iterator>> places_;
  std::size_t capacity_;
};

TEST_CASE("Zipf reads miss less than under true LRU, and little more when the hot set drifts") {
  const std::int64_t size = kMib * GENERATE(32, 64);
  const std::int64_t budget = size / 4;
  // After so many reads, the coldest page becomes the hottest. 32 is the worst for so small a
  // cache.
  const auto [drift, bound] =
      GENERATE(table<int, double>({{0, 1.0}, {2, 1.1}, {8, 1.1}, {32, 1.13}, {128, 1.1}}));
  Simulation memory = filled(size, budget);
  TrueLru lru(size, budget);
  const Zipf zipf(size);
  Dice dice(4);
  std::int64_t lru_misses = 0;
  for (std::int64_t read = 0; read < 12 * size; ++read) {
    if (read == 6 * size) memory.reset_counts(), lru_misses = 0;
    const std::int64_t shift = drift == 0 ? 0 : size - read / drift % size;
    const std::int64_t page = (zipf.draw(dice) + shift) * 2654435761 % size;
    memory.read(page);
    lru_misses += lru.misses(page) ? 1 : 0;
  }
  CAPTURE(size, budget, drift);
  CHECK(ratio(memory.misses, lru_misses) <= bound);
}

}  // namespace
}  // namespace far::test
