#pragma once

#include <span>
#include <vector>

#include "proto/samples.h"

namespace far::cli::sizing {

/// The pages that would move under one budget.
struct Traffic {
  /// Each would be waited for by itself.
  double scattered = 0;
  /// The same, less those for which threads would wait together.
  double serial = 0;
  /// Prefetched.
  double streamed = 0;
  double written = 0;
};

struct Period {
  double start = 0;
  double end = 0;
};

/// What would move during `counted`, under each budget, in pages.
std::vector<Traffic> predict_traffic(std::vector<Sample> samples, Period counted,
                                     std::span<const double> whole_budgets);

}  // namespace far::cli::sizing
