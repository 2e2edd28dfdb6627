#include "policies/budgets.h"

#include <numeric>
#include <random>

#include "policies/job_config.h"
#include "tests/support/catch.h"

namespace far {
namespace {

Pages megabytes(std::uint64_t count) { return to_pages(mib(count)); }

/// A cgroup of 1 GiB whose jobs each fill their budget, up to their size, between reviews.
struct Cgroup {
  void review() {
    Pages heap;
    for (const Claim& job : jobs) heap += job.local.most;
    std::vector<Claim*> own;
    for (Claim& job : jobs) {
      job.sample = {.limit = limit, .anonymous = heap + stacks, .other = shared};
      own.push_back(&job);
    }
    allot(own, {}, megabytes(8));
    for (Claim& job : jobs) job.local.least = job.local.most = std::min(job.budget, job.heap_size);
  }
  void settle() {
    for (int round = 0; round < 4; ++round) review();
  }
  void start(Pages size) {
    jobs.push_back({.cgroup = 7, .heap_size = size, .processes = 1, .floor = megabytes(4)});
  }

  Pages limit = megabytes(1024);
  Pages stacks;
  Pages shared;
  std::vector<Claim> jobs;
};

TEST_CASE("a pool is divided whole, and nobody who is short has less than another") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<Pages> demands(1 + random() % 12);
    for (Pages& demand : demands) demand = Pages{random() % (1U << random() % 20)};
    const Pages total{random() % 1'000'000};
    const std::vector<Pages> shares =
        divide_by_weight(total, demands, std::vector<double>(demands.size(), 1));
    const Pages given = std::accumulate(shares.begin(), shares.end(), Pages{});
    REQUIRE((given <= total && total - given < Pages{shares.size()}));
    for (std::size_t job = 0; job < shares.size(); ++job) {
      REQUIRE((shares[job] >= demands[job] || shares[job] + Pages{1} >= std::ranges::max(shares)));
    }
  }
}

TEST_CASE("a cgroup's budget gives way to what is not heap, and takes the room back") {
  Cgroup cgroup;
  cgroup.start(megabytes(4096));
  cgroup.settle();
  const Pages alone = cgroup.jobs[0].budget;
  CHECK((alone > megabytes(900) && alone < megabytes(1000)));

  cgroup.stacks = megabytes(100);
  cgroup.shared = megabytes(200);
  cgroup.review();
  CHECK(cgroup.jobs[0].budget == alone - megabytes(300));

  cgroup.stacks = cgroup.shared = {};
  cgroup.settle();
  CHECK(cgroup.jobs[0].budget == alone);
}

TEST_CASE("a heap that changes while it is sampled does not move the budget") {
  const auto sample = [](Pages heap) {
    return CgroupSample{.limit = megabytes(1024), .anonymous = heap + megabytes(50)};
  };
  HeapRoom room;
  room.update(sample({}), {}, 1);
  const Pages first = room.size();
  std::mt19937_64 random(2);
  for (int round = 0; round < 1000; ++round) {
    std::array heaps{megabytes(random() % 900), megabytes(random() % 900),
                     megabytes(random() % 900)};
    std::ranges::sort(heaps);
    room.update(sample(heaps[1]), {heaps[0], heaps[2]}, 1);
    REQUIRE(room.size() == first);
  }
}

TEST_CASE("pages shared by a fork do not hide what is not heap") {
  HeapRoom room;
  CgroupSample sample{.limit = megabytes(1024), .anonymous = megabytes(500)};
  room.update(sample, {megabytes(300), megabytes(300)}, 2);
  const Pages before = room.size();
  sample.own_anonymous = megabytes(1000);
  for (int round = 0; round < 4; ++round) room.update(sample, {megabytes(600), megabytes(600)}, 2);
  CHECK(room.size() == before);
}

TEST_CASE("jobs that come and go in one cgroup never hold more than its limit together") {
  std::mt19937_64 random(3);
  Cgroup cgroup;
  cgroup.stacks = megabytes(64);
  for (int round = 0; round < 2000; ++round) {
    if (cgroup.jobs.size() < 5 && random() % 4 == 0) cgroup.start(megabytes(random() % 2048));
    if (!cgroup.jobs.empty() && random() % 6 == 0) cgroup.jobs.erase(cgroup.jobs.begin());
    cgroup.review();
    Pages promised = cgroup.stacks;
    for (const Claim& job : cgroup.jobs) promised += job.budget;
    REQUIRE(promised < cgroup.limit);
  }
}

TEST_CASE("a job that joins a full cgroup soon has half of it") {
  Cgroup cgroup;
  cgroup.start(megabytes(4096));
  cgroup.settle();
  cgroup.start(megabytes(4096));
  cgroup.settle();
  for (const Claim& job : cgroup.jobs) CHECK(job.budget > megabytes(450));
}

TEST_CASE("the least budget is the first that the sections fit in") {
  constexpr std::string_view kConfig = "[[section]]\nname = 'a'\nsize = '100M'\n";
  const Bytes least = ConfigFile(kConfig, "").least_budget(mib(4), gib(1));
  CHECK_NOTHROW(ConfigFile(kConfig, "").for_budget({.given = least}));
  CHECK_THROWS(ConfigFile(kConfig, "").for_budget({.given = least - kib(4)}));
  CHECK(ConfigFile("", "").least_budget(mib(4), gib(1)) == mib(4));
  CHECK(ConfigFile("LOCAL = '8M'", "").sets_budget());
  CHECK_FALSE(ConfigFile(kConfig, "").sets_budget());
}

}  // namespace
}  // namespace far
