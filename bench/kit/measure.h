#pragma once

#include "bench/kit/options.h"
#include "bench/kit/report.h"

/// A workload prints one line when its warm-up is over, and one with the result of each timed part.
namespace far::bench {

void announce_start();
/// Prints the last report, then waits if asked to, so that a caller can look at the daemons.
void finish(const Options& options, const Report& report);

/// Warms up, then times `step`.
template <typename Step>
Report measure(const Options& options, std::uint64_t warm_up_steps, std::uint64_t usual_steps,
               Step&& step) {
  const Timing warm_up = repeat({warm_up_steps, options.time}, step);
  announce_start();
  return Report()
      .timing(repeat(options.limit(usual_steps), step))
      .count("warm_up_steps", warm_up.steps);
}

}  // namespace far::bench
