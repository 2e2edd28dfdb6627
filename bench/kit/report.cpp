#include "bench/kit/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>

namespace far::bench {

Report& Report::number(std::string_view key, double value) {
  fields_.push_back(fmt::format(R"("{}": {:.6f})", key, value));
  return *this;
}

Report& Report::count(std::string_view key, std::uint64_t value) {
  fields_.push_back(fmt::format(R"("{}": {})", key, value));
  return *this;
}

Report& Report::label(std::string_view key, std::string_view text) {
  fields_.push_back(fmt::format(R"("{}": "{}")", key, text));
  return *this;
}

Report& Report::timing(Timing timing) {
  return count("steps", timing.steps)
      .number("seconds", to_seconds(timing.time))
      .number("steps_per_second", timing.steps_per_second());
}

Report& Report::percentiles(const Latencies& latencies) {
  return number("p50_us", latencies.quantile_us(0.5))
      .number("p99_us", latencies.quantile_us(0.99))
      .number("p999_us", latencies.quantile_us(0.999));
}

Report& Report::quantiles(const Latencies& latencies, std::uint64_t parts) {
  std::vector<double> values;
  for (std::uint64_t part = 0; part <= parts; ++part) {
    values.push_back(latencies.quantile_us(static_cast<double>(part) / static_cast<double>(parts)));
  }
  fields_.push_back(fmt::format(R"("quantiles_us": [{}])", fmt::join(values, ", ")));
  return *this;
}

void Report::print() const {
  fmt::print("{{{}}}\n", fmt::join(fields_, ", "));
  std::fflush(stdout);
}

}  // namespace far::bench
