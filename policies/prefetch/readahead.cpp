#include <utility>

#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

/// As Linux reads files: two consecutive misses open a small window, and reaching the marker of one
/// window fetches the next, larger one. Forwards only, with one stream for each thread.
class ReadaheadPrefetcher final : public Prefetcher {
 public:
  explicit ReadaheadPrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    Reader& reader = readers_[access.thread];
    const bool missed = access.kind == Access::Kind::miss;
    const bool follows_miss =
        missed && access.line == std::exchange(reader.last_miss, access.line) + 1;
    const std::int64_t end = reader.window.first + reader.window.count;
    const bool continues =
        reader.window.count > 0 &&
        (missed ? access.line == end : access.line >= reader.window.first && access.line < end);
    if (!continues && !follows_miss) return {};

    PrefetchPlan plan;
    const std::int64_t reached = missed ? access.line : reader.window.first;
    if (continues) plan.passed = window_of(reader.unpassed, 1, reached - reader.unpassed);
    reader.unpassed = reached;

    const std::int64_t first = missed ? access.line + 1 : end;
    const std::int64_t lines = whole_lines(room, line_);
    const std::int64_t size = std::min({continues ? grown(reader.window.count) : kFirstLines,
                                        (lines + 1) / 2, access.line + 1 + lines - first});
    reader.window = marked_window(first, 1, size, 0);
    plan.windows[0] = reader.window;
    return plan;
  }

 private:
  static constexpr std::int64_t kFirstLines = 4;
  static constexpr std::int64_t kMostLines = 128;

  struct Reader {
    std::int64_t last_miss = -2;
    std::int64_t unpassed = 0;
    Window window;
  };

  static std::int64_t grown(std::int64_t size) {
    return std::min(size * (size < kMostLines / 16 ? 4 : 2), kMostLines);
  }

  Pages line_;
  PerThread<Reader> readers_;
};

}  // namespace

std::unique_ptr<Prefetcher> make_readahead_prefetcher(Pages line) {
  return std::make_unique<ReadaheadPrefetcher>(line);
}

}  // namespace far
