#pragma once

#include <cstdio>

#include "cli/control/size/link_costs.h"
#include "cli/control/size/observation.h"

namespace far::cli::sizing {

/// What `far size` tells of a job.
struct Forecast {
  struct Point {
    int percent = 0;
    Bytes local;
    std::uint64_t misses = 0;
    Bytes fetched;
    Bytes written;
    /// Its time, over that with everything local.
    double slowdown = 1;
  };

  Forecast(const Observation& observation, const LinkCosts& its_link, Percentage its_tolerance);

  std::string json() const;
  void print(std::FILE* stream) const;

  LinkCosts link;
  Percentage tolerance;
  double seconds;
  Bytes heap;
  /// What no budget moves, and the parts of that which are known.
  Bytes fixed;
  Bytes unmovable;
  Bytes files;
  /// From the least budget to the whole heap.
  std::vector<Point> curve;
  Point recommended;
};

}  // namespace far::cli::sizing
