#include <bit>

#include "policies/prefetch/prefetchers.h"

namespace far {

PrefetchPlan plan_sequential(std::int64_t line, Pages line_size, Pages room) {
  PrefetchPlan plan;
  const auto windows = static_cast<std::int64_t>(plan.windows.size());
  const Pages size =
      std::clamp(Pages{std::bit_floor(room.count / windows)}, line_size, kChunkPages);
  const std::int64_t step = whole_lines(size, line_size);
  const std::int64_t start = line - line % step;
  plan.windows[0] = window_of(line + 1, 1, start + step - line - 1);
  for (std::int64_t ahead = 1; ahead < windows && size * ahead <= room; ++ahead) {
    plan.windows.at(ahead) = marked_window(start + ahead * step, 1, step, 0);
  }
  // Not the last step, since an access may straddle its end.
  plan.passed = window_of(start - 2 * step, 1, step);
  return plan;
}

}  // namespace far
