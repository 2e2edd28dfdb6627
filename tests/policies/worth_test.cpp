// Moving memory to where it saves most, and taking it from where it is idle.

#include <numeric>
#include <random>

#include "policies/budgets.h"
#include "policies/savings_estimator.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Pages kHeap = to_pages(gib(4));
constexpr Pages kHost = to_pages(gib(1));
constexpr Duration kEpochLength = 250ms;

/// Two large jobs, each of which reads `hot` pages at random, on a host that is short of memory.
std::array<Pages, 2> settle_between(std::array<Pages, 2> hot) {
  std::array<Claim, 2> claims{Claim{.heap_size = kHeap}, Claim{.heap_size = kHeap}};
  const std::array own{claims.data(), &claims[1]};
  std::array<SavingsEstimator, 2> savings;
  std::mt19937_64 random(1);
  for (int epoch = 0; epoch < 100; ++epoch) {
    allot(own, {}, kHost);
    for (std::size_t job = 0; job < 2; ++job) {
      const std::uint64_t short_by = hot[job].beyond(claims[job].budget).count;
      std::exponential_distribution<double> absence(1.0 / static_cast<double>(short_by + 1));
      for (std::uint64_t miss = 0; miss < 2000 * short_by / (hot[job].count + 1); ++miss) {
        savings[job].note_return(Pages{static_cast<std::uint64_t>(absence(random))}, 100);
      }
      savings[job].end_epoch(kEpochLength);
      claims[job].worth = savings[job].worth();
    }
    reweigh(own, {});
  }
  return {claims[0].budget, claims[1].budget};
}

TEST_CASE("the host's budget goes where it saves the most misses, not where most are") {
  const auto [tight, vast] = settle_between({to_pages(mib(700)), kHeap});
  CHECK(tight > to_pages(mib(650)));
  CHECK(vast >= kHost / 8);
}

TEST_CASE("an idle job keeps its floor") {
  const auto [busy, idle] = settle_between({kHeap, Pages{}});
  CHECK(busy > kHost * 3 / 4);
  CHECK(idle >= kHost / 8);
}

TEST_CASE("jobs that are alike keep like shares") {
  const auto [one, other] = settle_between({kHost, kHost});
  CHECK(std::min(one, other) > kHost / 3);
}

TEST_CASE("any weights divide a pool whole, above the floors") {
  std::mt19937_64 random(2);
  for (int round = 0; round < 2000; ++round) {
    std::vector<Pages> demands(1 + random() % 12);
    std::vector<double> weights;
    for (Pages& demand : demands) {
      demand = Pages{random() % (1U << random() % 20)};
      weights.push_back(1.0 / static_cast<double>(1 + random() % 64));
    }
    const Pages total{random() % 1'000'000};
    const std::vector<Pages> shares = divide_by_weight(total, demands, weights);
    const Pages given = std::accumulate(shares.begin(), shares.end(), Pages{});
    REQUIRE((given <= total && total - given < Pages{shares.size()}));
    for (std::size_t job = 0; job < shares.size(); ++job) {
      REQUIRE(shares[job] >= std::min(demands[job], total / (4 * shares.size())));
    }
  }
}

TEST_CASE("more jobs earn a user no more of the host's budget") {
  Claim modest{.heap_size = kHeap, .user = 1};
  allot(std::array{&modest}, std::vector<Claim>(1000, Claim{.user = 2}), kHost);
  CHECK(modest.budget == kHost / 2);
}

TEST_CASE("a user who names another's cgroup takes nothing from its jobs") {
  const auto budget_beside = [](std::span<const Claim> others) {
    Claim victim{
        .cgroup = 7, .heap_size = kHeap, .sample = CgroupSample{.limit = kHost}, .user = 1};
    allot(std::array{&victim}, others, kHost);
    return victim.budget;
  };
  Claim other{.cgroup = 7, .heap_size = kHeap, .trusted = false, .user = 2, .budget = kHeap};
  CHECK(budget_beside({&other, 1}) == budget_beside({}));
  other.user = 1;
  CHECK(budget_beside({&other, 1}) < budget_beside({}));
}

TEST_CASE("idle pages leave, and the stall that this causes stays under its share") {
  const double share = GENERATE(0.002, 0.02);
  const Pages hot = to_pages(mib(GENERATE(40, 900)));
  IdleSqueeze squeeze;
  Pages local = kHeap;
  Duration stalled{};
  constexpr int kEpochs = 2400;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    // 100,000 reads an epoch, and 20 microseconds for each that misses.
    const std::uint64_t misses = 100'000 * hot.beyond(local).count / hot.count;
    const Duration stall = std::min<Duration>(20us * misses, kEpochLength);
    stalled += stall;
    local = std::min(local + std::min(Pages{misses}, hot.beyond(local)),
                     squeeze.ceiling().value_or(kHeap));
    squeeze.update({kEpochLength, stall, local, Pages{1024}}, share);
    local = std::min(local, squeeze.ceiling().value_or(kHeap));
  }
  CHECK(local < hot + hot / 4);
  CHECK(stalled < kEpochLength * kEpochs * share);
}

TEST_CASE("hot pages among the cold ones do not keep the cold ones from leaving") {
  constexpr double kShare = 0.05;
  constexpr int kEpochs = 240;
  constexpr Duration kMiss = 150us;
  constexpr Pages kAll = to_pages(gib(1));
  IdleSqueeze squeeze;
  Pages local = kAll;
  // A quarter of each chunk is in use, and half of what is away comes back in each epoch.
  Pages wanted;
  Duration stalled{};
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    const Pages back = wanted / 2;
    wanted -= back;
    local += back;
    stalled += kMiss * back.count;
    squeeze.update({kEpochLength, kMiss * back.count, local, Pages{1024}, back}, kShare);
    for (; local > squeeze.ceiling().value_or(kAll); local -= kChunkPages)
      wanted += kChunkPages / 4;
  }
  const auto allowed = kEpochLength * kEpochs * kShare;
  CHECK(stalled < allowed);
  // Each miss that it may have finds three cold pages.
  CHECK(static_cast<double>((kAll - local).count) > 0.7 * 3 * (allowed / kMiss));
}

TEST_CASE("a job that stalls for just over its share at once gets room for what it fetched") {
  const Pages local = to_pages(mib(50));
  const Pages fetched = to_pages(mib(300));
  IdleSqueeze squeeze(local);
  squeeze.update({kEpochLength, kEpochLength / 4, local, Pages{1024}, fetched}, 0.2);
  CHECK(squeeze.ceiling() >= local + fetched);
}

}  // namespace
}  // namespace far
