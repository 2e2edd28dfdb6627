// Workloads in which most accesses miss, and no prefetcher can help.

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>
#include <vector>

#include "bench/kit/access.h"
#include "bench/workloads/workloads.h"

namespace far::bench {
namespace {

constexpr std::uint64_t kTimedReads = 50'000;

struct Reads {
  Timing timing;
  Latencies misses;
};

Reads read_alone(Data data, Limit limit, std::uint64_t seed) {
  RandomReader reader(data, seed);
  const Timing timing = repeat(limit, reader);
  return {timing, reader.misses()};
}

Reads read_together(Data data, Limit limit, std::uint64_t threads, std::uint64_t seed) {
  if (threads == 1) return read_alone(data, limit, seed);
  limit.steps = (limit.steps + threads - 1) / threads;
  const Instant start = Clock::now();
  std::vector<std::future<Reads>> readers;
  for (std::uint64_t thread = 0; thread < threads; ++thread) {
    readers.push_back(std::async(std::launch::async, read_alone, data, limit, mix(seed) + thread));
  }
  Reads total;
  for (auto& reader : readers) {
    const Reads reads = reader.get();
    total.timing.steps += reads.timing.steps;
    total.misses.merge(reads.misses);
  }
  total.timing.time = Clock::now() - start;
  return total;
}

Report measure_random_reads(Data data, const Options& options) {
  const Limit limit = options.limit(kTimedReads);
  // With a quarter local, this many replace all that the filling left there.
  const Reads warm_up = read_together(data, {data.pages() / 2, limit.time}, options.threads, 1);
  announce_start();
  const Reads reads = read_together(data, limit, options.threads, 2);
  Report report;
  report.timing(reads.timing)
      .count("misses", reads.misses.count())
      .count("warm_up_misses", warm_up.misses.count())
      .number("misses_per_second",
              Timing{reads.misses.count(), reads.timing.time}.steps_per_second())
      .percentiles(reads.misses);
  if (options.quantiles != 0) report.quantiles(reads.misses, options.quantiles);
  return report;
}

Bytes peak_resident() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return kib(usage.ru_maxrss);
}

bool input_has_ended() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, 0) > 0;
}

}  // namespace

void random_reads(const Options& options) {
  const Array array(options.size);
  finish(options, measure_random_reads(array, options));
}

void random_then_scan(const Options& options) {
  const Array array(options.size);
  measure_random_reads(array, options).print();
  finish(options, Report().timing(repeat({array.pages(), 2 * options.time}, Scanner(array))));
}

void stalls(const Options& options) {
  const Array array(options.size);
  std::vector<std::uint32_t> rewrites(array.pages());
  Random random(1);
  announce_start();
  const Instant start = Clock::now();
  Instant previous = start;
  Duration longest{};
  std::uint64_t steps = 0;
  while (++steps % 256 != 0 || !input_has_ended()) {
    const std::uint64_t page = random.below(array.pages());
    if (steps % 4 == 0) {
      array.rewrite_page(page, rewrites[page]++);
    } else {
      array.read(page * kPageWords, kPageWords, rewrites[page]);
    }
    const Instant now = Clock::now();
    longest = std::max(longest, now - previous);
    previous = now;
  }
  Report()
      .timing({steps, previous - start})
      .number("longest_stall_seconds", to_seconds(longest))
      .count("peak_resident_bytes", peak_resident().count)
      .print();
}

}  // namespace far::bench
