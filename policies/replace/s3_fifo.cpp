#include <algorithm>
#include <array>

#include "policies/replace/ghosts.h"
#include "policies/replace/line_table.h"
#include "policies/replace/replacement.h"

namespace far {
namespace {

/// Notices misses that walk through memory, which is how a scan looks without a prefetcher.
class RunDetector {
 public:
  bool extends_run(std::uint64_t key) {
    const std::uint32_t length = std::max(length_at(key - 1), length_at(key + 1)) + 1;
    recent_[slot(key)] = {static_cast<std::uint32_t>(key), std::min(length, kLongRun)};
    return length >= kLongRun;
  }

 private:
  static constexpr std::uint32_t kLongRun = 8;

  struct Miss {
    std::uint32_t key = 0;
    std::uint32_t length = 0;
  };

  static std::size_t slot(std::uint64_t key) { return key * 0x9e3779b97f4a7c15ULL >> 56U; }
  std::uint32_t length_at(std::uint64_t key) const {
    const Miss& miss = recent_[slot(key)];
    return miss.key == static_cast<std::uint32_t>(key) ? miss.length : 0;
  }

  std::array<Miss, 256> recent_{};
};

/// S3-FIFO for a cache that cannot see hits. A new line passes quickly through a small queue; one
/// whose ghost shows that it was soon missed again gains heat, and stays for 2^heat laps.
/// Lines are never moved round: each heat has its own FIFO, and the victim is the front line that
/// is oldest for its laps. So every line leaves in the end, and must earn its place again.
class S3Fifo final : public Replacement {
 public:
  explicit S3Fifo(CacheShape shape) : line_(shape.line), ghosts_(shape.capacity) {}

  bool holds(LineId line) const override { return lines_.holds(line); }

  void insert(LineId line, const Arrival& arrival) override {
    const bool streamed =
        arrival.prefetched || is_new_run(arrival) || runs_.extends_run(arrival.key);
    held_ += arrival.size;

    arrived_ += static_cast<std::uint32_t>(arrival.size.count);
    enqueue(line, {.pages = static_cast<std::uint16_t>(arrival.size.count),
                   .heat = streamed ? heat_of_streamed(arrival) : heat_of_missed(arrival),
                   .streamed = streamed,
                   .awaited = arrival.prefetched});
  }

  void on_passed(LineId line) override {
    if (!lines_[line].awaited) return;
    State state = dequeue(line);
    state.awaited = false;
    enqueue(line, state);
  }

  void erase(LineId line) override { held_ -= Pages{dequeue(line).pages}; }

  Ghost evict(LineId line) override {
    const State state = lines_[line];
    erase(line);
    return ghosts_.on_eviction(Pages{state.pages}, state.heat);
  }

  const Ghosts* ghosts() const override { return &ghosts_; }

  std::optional<LineId> coldest() override {
    // A stream that has not come by now has ended, or was a wrong guess.
    while (!awaited_.empty() && age(awaited_.oldest) > held_ / 2) on_passed(awaited_.oldest);
    std::array<LineId, kHottest + 2> fronts{};
    std::size_t count = 0;
    for (const LineQueue& queue : by_heat_) {
      if (!queue.empty()) fronts[count++] = queue.oldest;
    }
    if (!awaited_.empty()) fronts[count++] = awaited_.oldest;
    if (count == 0) return {};
    return coldest_of({fronts.data(), count});
  }

  LineId coldest_of(std::span<const LineId> lines) override {
    return std::ranges::max(lines, {}, [&](LineId line) { return coldness(line); });
  }

 private:
  static constexpr std::uint8_t kNewlyMissed = 2;
  static constexpr std::uint8_t kHottestStreamed = 5;
  static constexpr std::uint8_t kHottest = 11;
  static constexpr int kMostGain = 5;
  static_assert(kHottest <= Ghosts::kHottest);

  struct State {
    std::uint32_t queued_at = 0;
    std::uint16_t pages = 0;
    std::uint8_t heat = 0;
    bool streamed : 1 = false;
    /// Prefetched, and its stream has yet to pass it.
    bool awaited : 1 = false;
  };

  /// One step of heat for each halving of `absence` below `par`; a step back for each doubling.
  static int gain(Pages absence, Pages par) {
    const auto log = [](Pages pages) { return static_cast<int>(std::bit_width(pages.count)); };
    const Pages ratio = par * 16 / (absence.count + 1);
    return std::clamp<int>(log(ratio) - 4, -3, kHottest);
  }

  std::uint8_t heat_of_missed(const Arrival& arrival) const {
    // A miss costs far more than a streamed page, so room that lies behind streams is cheap to
    // take.
    const bool cheap = spent_ > held_ / 8;
    const int least = cheap ? kHottestStreamed : kNewlyMissed;
    const auto back = ghosts_.read(arrival.ghost);
    if (!back) return least;
    const int heat = std::max(static_cast<int>(back->heat), least);
    // Where room is scarce, one lucky return must not make a line as hot as those that always
    // return.
    const int gained = cheap ? gain(back->absence, held_ * 64)
                             : std::min(gain(back->absence, held_ * 3 / 8), kMostGain);
    return std::clamp<int>(heat + gained, least, kHottest);
  }

  /// Several lines that came at once without being fetched: the program is filling new memory.
  bool is_new_run(const Arrival& arrival) const {
    return !arrival.prefetched && arrival.size > line_;
  }

  std::uint8_t heat_of_streamed(const Arrival& arrival) const {
    const auto back = ghosts_.read(arrival.ghost);
    if (!back) return is_new_run(arrival) ? kNewlyMissed : 0;
    const int heat = static_cast<int>(back->heat) + gain(back->absence, held_);
    return std::clamp<int>(heat, 0, kHottestStreamed);
  }

  /// In pages that have arrived since the line joined its queue.
  Pages age(LineId line) const { return Pages{arrived_ - lines_[line].queued_at}; }

  /// Lines too new to have been used rank below all others, and by age alone.
  std::uint64_t coldness(LineId line) const {
    constexpr std::uint64_t kEvictable = 1ULL << 63U;
    const State& state = lines_[line];
    const Pages waited = age(line);
    if (state.awaited || waited < std::max(held_ / 16, line_ * 2)) return waited.count;
    const bool about_to_wrap = waited.count > INT32_MAX;
    return kEvictable + (waited.count << (about_to_wrap ? kHottest : kHottest - state.heat));
  }

  LineQueue& queue_of(State state) { return state.awaited ? awaited_ : by_heat_[state.heat]; }
  static Pages spent(State state) {
    return Pages{state.streamed && !state.awaited ? state.pages : 0U};
  }

  State dequeue(LineId line) {
    spent_ -= spent(lines_[line]);
    return lines_.remove(queue_of(lines_[line]), line);
  }

  void enqueue(LineId line, State state) {
    spent_ += spent(state);
    state.queued_at = arrived_;
    lines_.push(queue_of(state), line, state);
  }

  Pages line_;
  LineTable<State> lines_;
  std::array<LineQueue, kHottest + 1> by_heat_{};
  LineQueue awaited_;
  Ghosts ghosts_;
  RunDetector runs_;
  Pages held_;
  /// Held by lines that a stream has finished with.
  Pages spent_;
  std::uint32_t arrived_ = 0;
};

}  // namespace

std::unique_ptr<Replacement> make_s3_fifo(CacheShape shape) {
  return std::make_unique<S3Fifo>(shape);
}

}  // namespace far
