#include "bench/kit/measure.h"

#include <cstdio>

namespace far::bench {

void announce_start() { Report().label("phase", "timed").print(); }

void finish(const Options& options, const Report& report) {
  report.print();
  while (options.hold && std::getchar() != EOF) {
  }
}

}  // namespace far::bench
