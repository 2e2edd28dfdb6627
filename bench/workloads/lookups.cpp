#include "bench/workloads/lookups.h"

#include <algorithm>
#include <iostream>
#include <string>

#include "base/error.h"
#include "bench/kit/measure.h"
#include "bench/kit/random.h"

namespace far::bench {
namespace {

Report run_checked(const Options& options, const Loop& loop, std::uint64_t accesses) {
  std::string request;
  if (options.hold) std::getline(std::cin, request);
  const Instant start = Clock::now();
  const std::uint64_t sum = loop.run();
  const Duration time = Clock::now() - start;
  if (sum != loop.expected) throw Error("wrong data: the sum is {}, not {}", sum, loop.expected);
  return Report().timing({accesses, time}).count("digest", sum);
}

}  // namespace

void time_loops(const Options& options, const std::function<Loop(std::uint64_t)>& prepare) {
  const std::uint64_t pages = options.size.count / kPageSize;
  const std::uint64_t accesses = options.limit(pages * 3 / 2).steps;
  // With a quarter local, this many replace all that the filling left there.
  const std::uint64_t warm_up_accesses = std::min(pages, accesses) / 2;
  const Loop warm_up = prepare(warm_up_accesses);
  const Loop timed = prepare(accesses);
  run_checked(options, warm_up, warm_up_accesses).label("phase", "warm-up").print();
  finish(options, run_checked(options, timed, accesses));
}

std::vector<std::uint32_t> random_indexes(std::uint64_t count, std::uint64_t limit) {
  if (limit > UINT32_MAX) throw Error("{} items are too many; give a smaller --size", limit);
  Random random(count);
  std::vector<std::uint32_t> indexes(count);
  for (std::uint32_t& index : indexes) index = static_cast<std::uint32_t>(random.below(limit));
  return indexes;
}

}  // namespace far::bench
