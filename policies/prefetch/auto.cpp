#include <cstdlib>
#include <span>

#include "policies/prefetch/prefetchers.h"
#include "policies/prefetch/stream.h"

namespace far {
namespace {

/// Finds four evenly spaced lines among a thread's recent misses, whatever came between them.
/// Three would not do: one object can straddle three pages.
class StrideFinder {
 public:
  /// Records a miss, and returns the shortest stride that leads to it, or zero.
  std::int64_t on_miss(std::int64_t full_line) {
    const auto line = static_cast<std::uint32_t>(full_line);
    const std::int64_t stride = stride_to(line);
    seen_[slot(line)] = line;
    latest_[misses_++ % latest_.size()] = line;
    return stride;
  }

 private:
  static std::size_t slot(std::uint32_t line) { return line * 0x9e3779b1U >> 24U; }
  bool saw(std::uint32_t line) const { return seen_[slot(line)] == line; }
  bool saw_earlier_two(std::uint32_t line, std::uint32_t stride) const {
    return saw(line - 2 * stride) && saw(line - 3 * stride);
  }

  std::int64_t stride_to(std::uint32_t line) const {
    for (const std::int32_t stride : {1, -1}) {
      if (saw(line - stride) && saw_earlier_two(line, stride)) return stride;
    }
    std::int64_t best = kLongestStride + 1;
    for (const std::uint32_t earlier : latest_) {
      if (!saw_earlier_two(line, line - earlier)) continue;
      const std::int64_t stride = static_cast<std::int32_t>(line - earlier);
      if (stride != 0 && std::abs(stride) < std::abs(best)) best = stride;
    }
    return best > kLongestStride ? 0 : best;
  }

  // The low half of a line's number is enough to tell recent misses apart.
  std::array<std::uint32_t, 16> latest_{};
  std::array<std::uint32_t, 256> seen_{};
  std::uint32_t misses_ = 0;
};

/// Follows several streams for each thread, and shares the room among them.
class AutoPrefetcher final : public Prefetcher {
 public:
  explicit AutoPrefetcher(Pages line) : line_(line) {}

  PrefetchPlan on_access(const Access& access, Pages room) override {
    const std::int64_t lines = whole_lines(room, line_);
    return access.kind == Access::Kind::miss ? on_miss(access, lines) : on_use(access, lines);
  }

 private:
  // Starting or reviving a stream costs credit, which comes back if the stream proves real and is
  // otherwise earned one line at a time. That bounds the waste on any pattern that only looks like
  // streams.
  static constexpr std::int64_t kStartCost = 128;
  static constexpr std::int64_t kMostCredit = 32 * kStartCost;
  static constexpr std::int64_t kProvenLines = 16;

  struct Followed {
    Stream stream;
    /// The prefetcher's count of lines, and its thread's of strays, when the stream last moved.
    std::int64_t fetched_then = 0;
    std::int64_t strays_then = 0;
    /// Given enough random reads, one lands where any stream expects it. After this many strays,
    /// only
    /// a fresh walk revives the stream.
    std::int64_t stale_at = 0;
  };

  struct Thread {
    std::span<Followed> streams() { return {slots.data(), used}; }

    std::size_t used = 0;
    /// Misses that no stream expected.
    std::int64_t strays = 0;
    StrideFinder finder;
    std::array<Followed, 16> slots;
  };

  static Followed* expecting(Thread& thread, const Access& access) {
    for (Followed& followed : thread.streams()) {
      if (thread.strays <= followed.stale_at && followed.stream.expects(access)) return &followed;
    }
    return nullptr;
  }

  PrefetchPlan on_miss(const Access& access, std::int64_t room) {
    Thread& thread = threads_[access.thread];
    Followed* followed = expecting(thread, access);
    if (followed == nullptr) followed = discover(thread, access.line);
    return followed == nullptr ? PrefetchPlan{} : advance(thread, *followed, access, room);
  }

  // One thread may carry on where another stopped, so every thread's streams are asked.
  PrefetchPlan on_use(const Access& access, std::int64_t room) {
    for (std::uint32_t offset = 0; offset < threads_.slots.size(); ++offset) {
      Thread& thread = threads_[access.thread + offset];
      Followed* followed = expecting(thread, access);
      if (followed == nullptr) continue;
      if (looks_stray(thread, *followed, access.line)) followed->stream.doubt();
      return advance(thread, *followed, access, room);
    }
    return {};
  }

  Followed* discover(Thread& thread, std::int64_t line) {
    ++thread.strays;
    earn(1);
    const std::int64_t stride = thread.finder.on_miss(line);
    if (stride == 0 || credit_ < kStartCost) return nullptr;
    credit_ -= kStartCost;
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

  void earn(std::int64_t credit) { credit_ = std::min(credit_ + credit, kMostCredit); }

  /// Visits the other streams that have moved lately.
  template <typename Visit>
  void for_each_rival(const Followed& self, std::int64_t room, Visit visit) {
    for (Thread& thread : threads_.slots) {
      for (const Followed& other : thread.streams()) {
        if (&other != &self && fetched_ - other.fetched_then <= 4 * room) visit(other.stream);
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
  PerThread<Thread, 17> threads_;
  std::int64_t credit_ = kMostCredit;
  std::int64_t fetched_ = 0;
};

}  // namespace

std::unique_ptr<Prefetcher> make_auto_prefetcher(Pages line) {
  return std::make_unique<AutoPrefetcher>(line);
}

}  // namespace far
