#pragma once

#include "bench/kit/data.h"
#include "bench/kit/latencies.h"
#include "bench/kit/random.h"
#include "bench/kit/timing.h"

/// The two ways of touching memory that the floor and the workloads have in common.
namespace far::bench {

/// A resident page answers in a few hundred nanoseconds even after a TLB miss, and no trip through
/// userfaultfd is this quick. Asking the kernel instead would add a system call to each access.
inline constexpr Duration kSlowestHit = std::chrono::microseconds(2);

/// Reads one word of a random page at each call, and records the time of those that missed.
class RandomReader {
 public:
  RandomReader(Data data, std::uint64_t seed) : data_(data), random_(seed) {}

  void operator()() {
    const std::uint64_t word =
        random_.below(data_.pages()) * kPageWords + random_.below(kPageWords);
    const Instant start = Clock::now();
    data_.read(word, 1);
    const Duration latency = Clock::now() - start;
    if (latency > kSlowestHit) misses_.record(latency);
  }

  const Latencies& misses() const { return misses_; }
  void forget_misses() { misses_ = {}; }

 private:
  Data data_;
  Random random_;
  Latencies misses_;
};

/// Reads every word of the next page at each call, and starts again at the end.
class Scanner {
 public:
  explicit Scanner(Data data) : data_(data) {}

  void operator()() {
    data_.read_page(page_);
    if (++page_ == data_.pages()) page_ = 0;
  }

 private:
  Data data_;
  std::uint64_t page_ = 0;
};

}  // namespace far::bench
