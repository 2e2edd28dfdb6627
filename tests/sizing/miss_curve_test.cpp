#include "cli/control/size/miss_curve.h"

#include <cmath>
#include <list>
#include <random>

#include "tests/sizing/sampled_job.h"
#include "tests/support/catch.h"

namespace far::cli::sizing {
namespace {

using namespace std::chrono_literals;

constexpr PageNumber kBase{1U << 30U};
constexpr std::uint64_t kHeap = 32768;
constexpr std::array kBudgets{kHeap * 0.25, kHeap * 0.5, kHeap * 0.75};

class TrueLru {
 public:
  explicit TrueLru(double room) : room_(static_cast<std::size_t>(room)) {}

  /// Returns whether it was there.
  bool touch(std::uint64_t page) {
    const bool is_held = held_[page];
    if (is_held) order_.erase(places_[page]);
    places_[page] = order_.insert(order_.begin(), page);
    held_[page] = true;
    if (order_.size() > room_) held_[order_.back()] = false, order_.pop_back();
    return is_held;
  }

 private:
  std::size_t room_;
  std::list<std::uint64_t> order_;
  std::vector<bool> held_ = std::vector<bool>(kHeap);
  std::vector<std::list<std::uint64_t>::iterator> places_{kHeap};
};

/// Runs the same accesses under the sampler and under true LRU.
class Trial {
 public:
  Trial() {
    for (std::uint64_t page = 0; page < kHeap; ++page) {
      job.fill(PageRange::of(kBase + Pages{page}, Pages{1}));
      for (TrueLru& cache : caches_) cache.touch(page);
    }
  }

  void touch(std::uint64_t page, Duration work, std::uint32_t thread = 1) {
    job.touch(kBase + Pages{page}, work, thread);
    for (std::size_t index = 0; index < caches_.size(); ++index) {
      misses[index] += caches_[index].touch(page) ? 0 : 1;
    }
  }
  std::vector<Traffic> predict() {
    return predict_traffic(job.sampler.take_log(), {0, job.seconds()}, kBudgets);
  }

  SampledJob job;
  std::array<double, kBudgets.size()> misses{};

 private:
  std::vector<TrueLru> caches_{kBudgets.begin(), kBudgets.end()};
};

void check_scattered_like_lru(Trial& trial) {
  const std::vector<Traffic> traffic = trial.predict();
  for (std::size_t index = 0; index < kBudgets.size(); ++index) {
    CAPTURE(index, trial.misses[index], traffic[index].scattered, traffic[index].streamed);
    CHECK(traffic[index].scattered > trial.misses[index] / 1.5);
    CHECK(traffic[index].scattered < trial.misses[index] * 1.5);
  }
}

TEST_CASE("reads at random miss as under LRU, whether a page is reused within a round or not") {
  const Duration work = GENERATE(Duration(300ns), Duration(3us), Duration(50us));
  std::mt19937_64 random(1);
  Trial trial;
  for (int read = 0; read < (work < 1us ? 2'000'000 : 400'000); ++read) {
    trial.touch(random() % kHeap, work);
  }
  check_scattered_like_lru(trial);
}

TEST_CASE("so do Zipf reads") {
  const Duration work = GENERATE(Duration(1us), Duration(20us));
  std::mt19937_64 random(GENERATE(1, 2));
  Trial trial;
  for (int read = 0; read < 1'000'000; ++read) {
    const double rank = std::pow(kHeap, std::generate_canonical<double, 53>(random));
    trial.touch(static_cast<std::uint64_t>(rank) * 2654435761 % kHeap, work);
  }
  check_scattered_like_lru(trial);
}

TEST_CASE("a short phase of dense reads counts in full") {
  std::mt19937_64 random(1);
  Trial trial;
  const auto idle = [&] {
    for (int step = 0; step < 1000; ++step) trial.touch(0, 1ms);
  };
  idle();
  for (int read = 0; read < 1'000'000; ++read) trial.touch(random() % kHeap, 300ns);
  idle();
  check_scattered_like_lru(trial);
}

TEST_CASE("a hot set misses only under a budget that is too small for it") {
  std::mt19937_64 random(1);
  Trial trial;
  for (int read = 0; read < 1'000'000; ++read) trial.touch(random() % (kHeap * 2 / 5), 1us);
  const std::vector<Traffic> traffic = trial.predict();
  CHECK(traffic[0].scattered == Approx(trial.misses[0]).epsilon(0.33));
  CHECK(traffic[1].scattered + traffic[1].streamed < kHeap * 0.5);
  CHECK(traffic[2].scattered + traffic[2].streamed < kHeap * 0.5);
}

TEST_CASE("a loop streams what does not fit, and writes it only if it changes it") {
  const Duration work = GENERATE(Duration(1us), Duration(15us));
  const bool is_backwards = GENERATE(false, true);
  Trial trial;
  trial.job.rewrites = GENERATE(false, true);
  constexpr int kPasses = 20;
  for (std::uint64_t step = 0; step < kPasses * kHeap; ++step) {
    trial.touch(is_backwards ? kHeap - 1 - step % kHeap : step % kHeap, work);
  }
  const std::vector<Traffic> traffic = trial.predict();
  for (std::size_t index = 0; index < kBudgets.size(); ++index) {
    const double excess = kPasses * (kHeap - kBudgets[index]);
    CAPTURE(work.count(), is_backwards, index, trial.job.rewrites);
    CHECK(traffic[index].streamed > excess * 0.9);
    CHECK(traffic[index].streamed < excess * 1.9);
    CHECK(traffic[index].scattered < excess / 50);
    CHECK((trial.job.rewrites ? traffic[index].written > excess * 0.8
                              : traffic[index].written < excess / 4));
  }
}

TEST_CASE("threads that miss side by side wait together") {
  const std::uint32_t threads = GENERATE(1, 4);
  std::mt19937_64 random(1);
  Trial trial;
  for (int read = 0; read < 300'000; ++read) trial.touch(random() % kHeap, 3us, random() % threads);
  const Traffic traffic = trial.predict().front();
  CHECK(traffic.scattered / traffic.serial == Approx(threads).epsilon(0.25));
}

TEST_CASE("memory that is freed before it is used again is never fetched") {
  SampledJob job;
  const PageRange block = PageRange::of(kBase, Pages{kHeap});
  for (int round = 0; round < 10; ++round) {
    job.fill(block);
    for (int step = 0; step < 100; ++step) job.pass(3ms);
    job.free(block);
  }
  const Traffic traffic = predict_traffic(job.sampler.take_log(), {0, job.seconds()}, kBudgets)[0];
  CHECK(traffic.scattered + traffic.streamed == 0);
  CHECK(traffic.written == Approx(10 * (kHeap - kBudgets[0])).epsilon(0.1));
}

TEST_CASE("any samples at all give figures that are finite") {
  std::mt19937 random(GENERATE(range(1U, 30U)));
  std::vector<Sample> samples(random() % 3000);
  for (Sample& sample : samples) {
    sample = {.seconds = static_cast<double>(random() % 100) / 50,
              .page = static_cast<std::uint32_t>(random() % 64),
              .thread = static_cast<std::uint32_t>(random() % 3),
              .wait = static_cast<float>(random() % 10) / 1000,
              .kind = static_cast<Sample::Kind>(random() % 7),
              .level = 10};
  }
  for (const Traffic& traffic : predict_traffic(samples, {0, 2}, std::array{1.0, 20.0, 1e9})) {
    for (const double pages :
         {traffic.scattered, traffic.serial, traffic.streamed, traffic.written})
      CHECK((pages >= 0 && std::isfinite(pages)));
  }
}

}  // namespace
}  // namespace far::cli::sizing
