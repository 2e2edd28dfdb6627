#include <bit>
#include <cstdlib>

#include "policies/prefetch/prefetchers.h"

namespace far {
namespace {

/// The latest differences between accessed lines.
class History {
 public:
  static constexpr std::int64_t kLength = 32;

  void record(std::int64_t line) {
    differences_[recorded_++ % kLength] = line - last_line_;
    last_line_ = line;
  }

  /// Zero is the newest.
  std::int64_t difference(std::uint64_t age) const {
    return differences_[(recorded_ - 1 - age) % kLength];
  }

  /// The majority of the newest 8, else 16, else 32; zero if there is none.
  std::int64_t trend() const {
    for (std::uint64_t span = 8; span <= kLength; span *= 2) {
      const std::int64_t found = majority(span);
      if (found != 0 && std::abs(found) <= kLongestStride) return found;
    }
    return 0;
  }

 private:
  // Boyer-Moore: one pass finds the only possible majority, and another checks it.
  std::int64_t majority(std::uint64_t span) const {
    std::int64_t candidate = 0;
    int lead = 0;
    for (std::uint64_t age = 0; age < span; ++age) {
      if (lead == 0) candidate = difference(age);
      lead += difference(age) == candidate ? 1 : -1;
    }
    std::uint64_t votes = 0;
    for (std::uint64_t age = 0; age < span; ++age) votes += difference(age) == candidate ? 1 : 0;
    return votes > span / 2 ? candidate : 0;
  }

  std::array<std::int64_t, kLength> differences_{};
  std::uint64_t recorded_ = 0;
  std::int64_t last_line_ = 0;
};

/// Leap (Al Maruf and Chowdhury, 2020): fetches along the majority trend of the whole process.
/// Hits are invisible here, so a window counts as used when the program reaches its marker or
/// misses just past it, and the accesses that must have come between go into the history.
class LeapPrefetcher final : public Prefetcher {
 public:
  explicit LeapPrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    const auto guess = std::ranges::find_if(
        guesses_, [&](const Guess& candidate) { return candidate.is_proved_by(access); });
    if (guess != guesses_.end()) return follow(*guess, access, whole_lines(room, line_));
    if (access.kind != Access::Kind::miss) return {};

    history_.record(access.line);
    resize(0);
    if (size_ == 0) return {};
    Guess& fresh = *std::ranges::min_element(guesses_, {}, &Guess::made_at);
    return {
        .windows = {fetch(fresh, access.line, access.line + stride_, whole_lines(room, line_))}};
  }

 private:
  static constexpr std::int64_t kMostLines = 32;

  /// A window not yet known to be used. Several are kept, since a stray miss makes one too.
  struct Guess {
    std::int64_t end() const { return window.first + window.stride * window.count; }
    bool is_proved_by(const Access& access) const {
      if (window.count == 0) return false;
      return access.line == (access.kind == Access::Kind::miss ? end() : window.marker);
    }

    Window window;
    /// The last access seen on the way to it.
    std::int64_t seen = 0;
    std::uint64_t made_at = 0;
  };

  PrefetchPlan follow(Guess& guess, const Access& access, std::int64_t room) {
    const std::int64_t stride = guess.window.stride;
    const std::int64_t steps = (access.line - guess.seen) / stride;
    for (std::int64_t step = 1; step <= steps; ++step) history_.record(guess.seen + step * stride);
    resize(guess.window.count);

    PrefetchPlan plan{.passed = window_of(guess.seen, stride, steps)};
    const bool extends = access.kind == Access::Kind::prefetched && stride == stride_;
    plan.windows[0] =
        fetch(guess, access.line, extends ? guess.end() : access.line + stride_, room);
    return plan;
  }

  /// Without a trend, what is left of the window goes along the last one.
  void resize(std::uint32_t used) {
    const std::int64_t trend = history_.trend();
    if (trend != 0) stride_ = trend;
    const bool on_trend = trend != 0 && history_.difference(0) == trend;
    const std::int64_t earned = used > 0 ? std::bit_ceil(used + 1) : (on_trend ? 1 : 0);
    size_ = std::min(std::max(earned, size_ / 2), kMostLines);
  }

  Window fetch(Guess& guess, std::int64_t seen, std::int64_t first, std::int64_t room) {
    const std::int64_t already_ahead = (first - seen) / stride_ - 1;
    guess = {
        marked_window(first, stride_, std::min({size_, (room + 1) / 2, room - already_ahead}), 0),
        seen, ++guesses_made_};
    return guess.window;
  }

  Pages line_;
  History history_;
  std::array<Guess, 8> guesses_{};
  std::uint64_t guesses_made_ = 0;
  std::int64_t stride_ = 1;
  std::int64_t size_ = 0;
};

}  // namespace

std::unique_ptr<Prefetcher> make_leap_prefetcher(Pages line) {
  return std::make_unique<LeapPrefetcher>(line);
}

}  // namespace far
