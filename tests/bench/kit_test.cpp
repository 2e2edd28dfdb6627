#include <vector>

#include "base/error.h"
#include "bench/kit/access.h"
#include "bench/kit/lru.h"
#include "tests/support/catch.h"

namespace far::bench {

TEST_CASE("a workload notices a changed bit, a zeroed page and a page from elsewhere") {
  const Array array(kib(16));
  const auto page = [&](std::uint64_t index) {
    return array.words().subspan(index * kPageWords, kPageWords);
  };
  page(1)[77] ^= 1U;
  std::ranges::fill(page(2), 0);
  std::ranges::copy(page(0), page(3).begin());

  CHECK_NOTHROW(array.read_page(0));
  CHECK_THROWS_AS(array.read_page(1), Error);
  CHECK_THROWS_AS(array.read_page(2), Error);
  CHECK_THROWS_AS(array.read_page(3), Error);
}

TEST_CASE("true LRU drops the page that was used longest ago, not the first to come") {
  Lru lru(2);
  std::vector<bool> missed;
  for (const std::uint64_t page : {1, 2, 1, 3, 1, 2}) missed.push_back(lru.touch(page));
  CHECK(missed == std::vector<bool>{true, true, false, true, false, true});
}

TEST_CASE("a drifting Zipf gets a new favourite, and the old one comes second") {
  const auto by_popularity = [](const Zipf& zipf) {
    Random random(1);
    std::vector<std::pair<int, std::uint64_t>> keys(100);
    for (int draw = 0; draw < 20'000; ++draw) {
      const std::uint64_t key = zipf.draw(random);
      keys[key] = {keys[key].first - 1, key};
    }
    std::ranges::sort(keys);
    return keys;
  };
  Zipf zipf(100);
  const auto before = by_popularity(zipf);
  zipf.drift();
  CHECK(by_popularity(zipf)[1].second == before[0].second);
}

TEST_CASE("a workload notices a page that missed a rewrite") {
  const Array array(kib(4));
  array.rewrite_page(0, 0);
  CHECK_NOTHROW(array.read(0, kPageWords, 1));
  CHECK_THROWS_AS(array.read(0, kPageWords, 2), Error);
}

TEST_CASE("quantiles are within 0.4% of the exact ones") {
  Random random(1);
  std::vector<std::uint64_t> samples(1000);
  std::array<Latencies, 2> halves;
  for (std::uint64_t& ns : samples) {
    ns = 1 + (random.next() >> (30 + random.below(30)));
    halves.at(ns % 2).record(std::chrono::nanoseconds(ns));
  }
  halves[0].merge(halves[1]);
  std::ranges::sort(samples);

  for (std::size_t rank = 0; rank < samples.size(); rank += 37) {
    const double found = 1000 * halves[0].quantile_us((static_cast<double>(rank) + 0.5) / 1000);
    CHECK(std::abs(found / static_cast<double>(samples[rank]) - 1) < 0.004);
  }
}

TEST_CASE("the most popular hundredth of the keys gets Zipf's share of the draws") {
  constexpr std::size_t kKeys = 10'000;
  constexpr int kDraws = 200'000;
  const Zipf zipf(kKeys);
  Random random(1);
  std::vector<int> draws(kKeys);
  for (int draw = 0; draw < kDraws; ++draw) ++draws.at(zipf.draw(random));
  std::ranges::sort(draws, std::greater());

  double found = 0;
  double popular_weight = 0;
  double all_weight = 0;
  for (std::size_t rank = 0; rank < kKeys; ++rank) {
    all_weight += std::pow(static_cast<double>(rank + 1), -0.99);
    if (rank >= kKeys / 100) continue;
    popular_weight = all_weight;
    found += draws[rank];
  }
  CHECK(std::abs(found / kDraws - popular_weight / all_weight) < 0.015);
}

}  // namespace far::bench
