// The least that a miss can cost on this machine: one fault, one loopback TCP read from another
// process and one UFFDIO_COPY, under the best placement of the three and the best way to wait.

#include <algorithm>
#include <array>

#include "bench/floor/pager.h"
#include "bench/kit/access.h"
#include "bench/kit/options.h"
#include "bench/kit/report.h"

namespace far::bench {
namespace {

constexpr std::size_t kFinalists = 3;
constexpr std::uint64_t kHeatsInFinal = 200;

struct Outcome {
  Plan plan;
  /// Lower is better.
  double cost = 0;
  double misses_per_second = 0;
  Report report;
};

/// Tries every plan briefly and the best few in full. Returns those, best first.
template <typename Trial>
std::vector<Outcome> race(Limit final, Trial trial) {
  const Limit heat{final.steps, final.time / kHeatsInFinal};
  std::vector<Outcome> outcomes;
  for (const Plan& plan : all_plans()) outcomes.push_back(trial(plan, heat));
  std::ranges::sort(outcomes, {}, &Outcome::cost);
  outcomes.resize(kFinalists);
  for (Outcome& outcome : outcomes) outcome = trial(outcome.plan, final);
  std::ranges::sort(outcomes, {}, &Outcome::cost);
  return outcomes;
}

Outcome try_random(const Server& server, const Plan& plan, Bytes size, Limit limit) {
  const Pager pager(server, plan, size, Pages{1});
  RandomReader reader(pager.data(), 1);
  repeat({limit.steps / 8, limit.time / 2}, reader);
  reader.forget_misses();
  const Timing timing = repeat(limit, reader);
  const Latencies& misses = reader.misses();
  return {plan, misses.quantile_us(0.5), Timing{misses.count(), timing.time}.steps_per_second(),
          Report().timing(timing).count("misses", misses.count()).percentiles(misses)};
}

Outcome try_scan(const Server& server, const Plan& plan, Bytes size, Limit limit) {
  constexpr Pages kLine = to_pages(mib(1));
  const Pager pager(server, plan, size, kLine);
  Scanner scanner(pager.data());
  const Timing warm_up = repeat({2 * kLine.count, Duration::max()}, scanner);
  // A second pass would find every page resident.
  limit.steps = std::min(limit.steps, pager.data().pages() - warm_up.steps);
  const Timing timing = repeat(limit, scanner);
  const double bytes_per_second = timing.steps_per_second() * kPageSize;
  return {plan, 1 / bytes_per_second, 0,
          Report().timing(timing).number("bytes_per_second", bytes_per_second)};
}

void random_floor(const Options& options) {
  const Server server(options.size, options.node);
  const Limit final = options.limit(to_pages(options.size).count / 8);
  std::vector<Outcome> best = race(final, [&](const Plan& plan, Limit limit) {
    return try_random(server, plan, options.size, limit);
  });
  const double rate = std::ranges::max(best, {}, &Outcome::misses_per_second).misses_per_second;
  best[0].report.number("misses_per_second", rate).label("plan", best[0].plan.describe()).print();
}

void scan_floor(const Options& options) {
  const Server server(options.size, options.node);
  const Limit final = options.limit(to_pages(options.size).count);
  std::vector<Outcome> best = race(final, [&](const Plan& plan, Limit limit) {
    return try_scan(server, plan, options.size, limit);
  });
  best[0].report.label("plan", best[0].plan.describe()).print();
}

constexpr std::array kCommands{Command{"random", "random misses of 4 KiB", random_floor},
                               Command{"scan", "a scan in lines of 1 MiB", scan_floor}};

}  // namespace
}  // namespace far::bench

int main(int count, char** arguments) {
  return far::bench::run_command(count, arguments, far::bench::kCommands);
}
