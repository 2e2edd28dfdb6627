#pragma once

#include "bench/kit/options.h"

namespace far::bench {

/// Holds each packet of netfilter's queue 0 for `options.delay`, until the process is killed.
/// The packets stay in the kernel, so nothing is copied. Not every kernel has netem.
void delay_packets(const Options& options);

}  // namespace far::bench
