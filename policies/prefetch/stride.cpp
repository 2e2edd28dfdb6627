#include <cstdlib>
#include <utility>

#include "policies/prefetch/prefetchers.h"
#include "policies/prefetch/stream.h"

namespace far {
namespace {

/// Follows one stride for each thread, once three misses in a row are evenly spaced.
class StridePrefetcher final : public Prefetcher {
 public:
  explicit StridePrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    Walker& walker = walkers_[access.thread];
    if (!walker.stream.expects(access)) {
      if (access.kind != Access::Kind::miss || !walker.repeats_jump(access.line)) return {};
      walker.stream = Stream(access.line, walker.jump, line_);
    }
    return walker.stream.advance(access, std::min(kDeepest, whole_lines(room, line_)));
  }

 private:
  static constexpr std::int64_t kDeepest = 64;

  struct Walker {
    bool repeats_jump(std::int64_t line) {
      const std::int64_t earlier = std::exchange(jump, line - last_miss);
      last_miss = line;
      return jump == earlier && jump != 0 && std::abs(jump) <= kLongestStride;
    }

    std::int64_t last_miss = 0;
    std::int64_t jump = 0;
    Stream stream;
  };

  Pages line_;
  PerThread<Walker> walkers_;
};

}  // namespace

std::unique_ptr<Prefetcher> make_stride_prefetcher(Pages line) {
  return std::make_unique<StridePrefetcher>(line);
}

}  // namespace far
