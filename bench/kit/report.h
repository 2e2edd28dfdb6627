#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bench/kit/latencies.h"
#include "bench/kit/timing.h"

namespace far::bench {

/// One JSON object on one line of standard output. Keys and labels are the program's own literals.
class Report {
 public:
  Report& number(std::string_view key, double value);
  Report& count(std::string_view key, std::uint64_t value);
  Report& label(std::string_view key, std::string_view text);
  /// Adds `steps`, `seconds` and `steps_per_second`.
  Report& timing(Timing timing);
  /// Adds `p50_us`, `p99_us` and `p999_us`.
  Report& percentiles(const Latencies& latencies);
  /// Adds `quantiles_us`: the latency at each of `parts` equal steps, both ends included.
  Report& quantiles(const Latencies& latencies, std::uint64_t parts);
  void print() const;

 private:
  std::vector<std::string> fields_;
};

}  // namespace far::bench
