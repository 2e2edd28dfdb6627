#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

/// Every miss also fetches the lines that follow it.
class NextPrefetcher final : public Prefetcher {
 public:
  explicit NextPrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    if (access.kind != Access::Kind::miss) return {};
    PrefetchPlan plan;
    Window& latest = latest_[access.thread];
    if (access.line == latest.first + latest.count) plan.passed = latest;
    latest = window_of(access.line + 1, 1, std::min(kLines, whole_lines(room, line_)));
    plan.windows[0] = latest;
    return plan;
  }

 private:
  static constexpr std::int64_t kLines = 8;

  Pages line_;
  PerThread<Window> latest_;
};

}  // namespace

std::unique_ptr<Prefetcher> make_next_prefetcher(Pages line) {
  return std::make_unique<NextPrefetcher>(line);
}

}  // namespace far
