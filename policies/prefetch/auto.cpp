#include <span>

#include "policies/prefetch/miss_history.h"
#include "policies/prefetch/prefetchers.h"
#include "policies/prefetch/stream.h"
#include "policies/prefetch/trail.h"

namespace far {
namespace {

/// Follows several streams for each thread, and shares the room among them. What they have been
/// through is left to the trail the next time.
class AutoPrefetcher final : public Prefetcher {
 public:
  explicit AutoPrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    if (access.chunks != nullptr && trail_.expects(access)) return trail_.follow(access, room);
    const std::int64_t lines = whole_lines(room, line_);
    PrefetchPlan plan =
        access.kind == Access::Kind::miss ? on_miss(access, lines) : on_use(access, lines);
    if (access.chunks != nullptr) trail_.watch(access, room, plan);
    return plan;
  }

  bool recognizes(const Access& miss, Pages room) const override {
    return miss.chunks != nullptr && trail_.recognizes(miss, room);
  }

 private:
  // Starting or reviving a stream costs credit, which comes back if the stream proves real and is
  // otherwise earned one line at a time. That bounds the waste on any pattern that only looks like
  // streams.
  static constexpr std::int64_t kStartCost = 128;
  static constexpr std::int64_t kMostCredit = 32 * kStartCost;
  static constexpr std::int64_t kProvenLines = 16;
  /// A stream has ended if others fetch so many times what it holds before it moves again.
  static constexpr std::int64_t kTimeout = 32;
  /// A sweep starts this far ahead, to get clear of its own disorder.
  static constexpr std::int64_t kSweepDepth = 4 * MissHistory::kSweepWidth;
  static constexpr std::int64_t kSweepLineCost = 8;
  static constexpr std::int64_t kSweepCost = kSweepLineCost * kSweepDepth;

  struct Followed {
    Stream stream;
    /// The prefetcher's count of lines, and its thread's of strays, when the stream last moved.
    std::int64_t fetched_then = 0;
    std::int64_t strays_then = 0;
    /// Given enough random reads, one lands where any stream expects it. After this many strays,
    /// only a fresh walk revives the stream.
    std::int64_t stale_at = 0;
  };

  struct Thread {
    std::span<Followed> streams() { return {slots.data(), used}; }

    std::size_t used = 0;
    /// Misses that no stream expected.
    std::int64_t strays = 0;
    MissHistory history;
    std::array<Followed, 16> slots;
  };

  static Followed* expecting(Thread& thread, const Access& access) {
    for (Followed& followed : thread.streams()) {
      if (thread.strays <= followed.stale_at && followed.stream.expects(access)) return &followed;
    }
    return nullptr;
  }

  PrefetchPlan on_miss(const Access& access, std::int64_t room) {
    std::unique_ptr<Thread>& known = threads_[access.thread];
    if (!known) known = std::make_unique<Thread>();
    Thread& thread = *known;
    Followed* followed = expecting(thread, access);
    if (followed == nullptr) followed = discover(thread, access.line);
    return followed == nullptr ? PrefetchPlan{} : advance(thread, *followed, access, room);
  }

  // One thread may carry on where another stopped, so every thread's streams are asked.
  PrefetchPlan on_use(const Access& access, std::int64_t room) {
    for (std::uint32_t offset = 0; offset < threads_.slots.size(); ++offset) {
      Thread* thread = threads_[access.thread + offset].get();
      Followed* followed = thread != nullptr ? expecting(*thread, access) : nullptr;
      if (followed == nullptr) continue;
      if (looks_stray(*thread, *followed, access.line)) followed->stream.doubt();
      return advance(*thread, *followed, access, room);
    }
    return {};
  }

  Followed* discover(Thread& thread, std::int64_t line) {
    ++thread.strays;
    earn(1);
    const std::int64_t stride = thread.history.stride_to(line);
    const std::int64_t direction = thread.history.sweep_at(line);
    thread.history.add(line);
    const auto leaves_behind = [&](const Followed& followed) {
      return thread.strays <= followed.stale_at && followed.stream.is_sweeping(line);
    };
    if (std::ranges::any_of(thread.streams(), leaves_behind)) return nullptr;
    if (direction != 0 && credit_ >= kSweepCost) return start_sweep(thread, line, direction);
    if (stride == 0) return nullptr;
    // So long a run has paid for the few pages that a stream starts with.
    const bool has_paid =
        line_ == Pages{1} && std::abs(stride) == 1 && thread.history.is_long_run(line, stride);
    if (credit_ < kStartCost && !has_paid) return nullptr;
    const auto is_twin = [&](const Followed& followed) {
      return followed.stream.interlocks(line, stride);
    };
    // Twins never miss again, so this is the only chance to join them, however short the credit.
    if (std::ranges::any_of(thread.streams(), is_twin)) {
      return start_sweep(thread, line, stride > 0 ? 1 : -1);
    }
    if (credit_ >= kStartCost) credit_ -= kStartCost;
    for (Followed& followed : thread.streams()) {
      if (followed.stream.resembles(line, stride)) return &followed;
    }
    return start(thread, line, stride);
  }

  PrefetchPlan advance(const Thread& thread, Followed& followed, const Access& access,
                       std::int64_t room) {
    Stream& stream = followed.stream;
    const std::int64_t travelled = stream.travelled();
    const PrefetchPlan plan = stream.advance(access, share_of(followed, room));
    if (stream.travelled() >= kProvenLines)
      earn(travelled < kProvenLines ? kStartCost : stream.travelled() - travelled);
    for (const Window& window : plan.windows) fetched_ += window.count;
    followed.fetched_then = fetched_;
    followed.strays_then = thread.strays;
    followed.stale_at = thread.strays + 8 * std::min(stream.travelled(), stream.ahead() + 1);
    return plan;
  }

  /// Any read of a held-back chunk is reported, so random reads could lead a dead scan through the
  /// whole heap. A live one enters a chunk at its edge.
  bool looks_stray(const Thread& thread, const Followed& followed, std::int64_t line) const {
    constexpr std::int64_t kEdge = 8;
    constexpr std::int64_t kManyStrays = 8;
    const std::int64_t chunk = whole_lines(kChunkPages, line_);
    const bool at_edge = line % chunk < kEdge || line % chunk >= chunk - kEdge;
    return followed.stream.asked_for_chunk_of(line) && !at_edge &&
           thread.strays - followed.strays_then >= kManyStrays;
  }

  Followed* start(Thread& thread, std::int64_t line, std::int64_t stride) {
    Followed& followed = thread.used < thread.slots.size()
                             ? thread.slots[thread.used++]
                             : *std::ranges::min_element(thread.slots, {}, &Followed::fetched_then);
    followed.stream = Stream(line, stride, line_);
    return &followed;
  }

  /// The streams that its misses seemed to form would fetch the chunks ahead in shreds.
  Followed* start_sweep(Thread& thread, std::int64_t line, std::int64_t direction) {
    const std::int64_t depth = std::min(kSweepDepth, credit_ / kSweepLineCost);
    credit_ -= kSweepLineCost * depth;
    thread.used -= std::ranges::remove_if(thread.streams(), [&](const Followed& followed) {
                     return followed.stream.is_near(line, 2 * MissHistory::kSweepWidth);
                   }).size();
    Followed* followed = start(thread, line, direction);
    followed->stream.sweep(depth);
    return followed;
  }

  void earn(std::int64_t credit) { credit_ = std::min(credit_ + credit, kMostCredit); }

  /// Visits the other streams that have moved lately.
  template <typename Visit>
  void for_each_rival(const Followed& self, std::int64_t room, Visit visit) {
    for (const std::unique_ptr<Thread>& thread : threads_.slots) {
      if (!thread) continue;
      for (const Followed& other : thread->streams()) {
        const std::int64_t lately = std::min(4 * room, kTimeout * other.stream.ahead());
        if (&other != &self && fetched_ - other.fetched_then <= lately) visit(other.stream);
      }
    }
  }

  /// An equal part of twice the room, and whatever the others leave of theirs. While others still
  /// hold more than their part, as little as half of it.
  std::int64_t share_of(const Followed& self, std::int64_t room) {
    std::int64_t streams = 1;
    std::int64_t left = 2 * room;
    for_each_rival(self, room, [&](const Stream& other) {
      ++streams;
      left -= other.ahead();
    });
    const std::int64_t equal_part = 2 * room / streams;
    std::int64_t fair = 2 * room;
    for_each_rival(self, room,
                   [&](const Stream& other) { fair -= std::min(other.ahead(), equal_part); });
    return std::min({std::max(left, equal_part / 2), fair, room});
  }

  Pages line_;
  /// Each is made at its first miss, since a server may have hundreds of single-threaded children.
  PerThread<std::unique_ptr<Thread>, 17> threads_;
  Trail trail_;
  std::int64_t credit_ = kMostCredit;
  std::int64_t fetched_ = 0;
};

}  // namespace

std::unique_ptr<Prefetcher> make_auto_prefetcher(Pages line) {
  return std::make_unique<AutoPrefetcher>(line);
}

}  // namespace far
