#pragma once

#include "bench/kit/options.h"
#include "bench/kit/report.h"

/// Ordinary programs that know nothing of far. Each prints one line when its warm-up is over, and
/// one with the result of each timed part.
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

void random_reads(const Options& options);
void random_then_scan(const Options& options);
void stalls(const Options& options);

void scan(const Options& options);
void rewrite(const Options& options);
void stride_forwards(const Options& options);
void stride_backwards(const Options& options);
void interleaved(const Options& options);

void hot_set(const Options& options);
void two_arrays(const Options& options);
void fits(const Options& options);
void graph(const Options& options);
void embedding_zipf(const Options& options);
void embedding_uniform(const Options& options);

void redis_client(const Options& options);

}  // namespace far::bench
