#include <algorithm>
#include <array>
#include <utility>

#include "policies/replace/ghosts.h"
#include "policies/replace/idle_watch.h"
#include "policies/replace/lifetimes.h"
#include "policies/replace/line_table.h"
#include "policies/replace/loop_watch.h"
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
/// whose ghost shows that it was soon missed again gains heat, and stays for about 2^heat laps.
/// Lines are never moved round: each heat has its own FIFO, and the victim is the front line that
/// is oldest for its laps. So every line leaves in the end, and must earn its place again.
/// The exception is a loop that does not fit: its old lines stay, and the latest that it passed go.
class S3Fifo final : public Replacement {
 public:
  explicit S3Fifo(CacheShape shape) : line_(shape.line), ghosts_(shape.capacity) {}

  bool holds(LineId line) const override { return lines_.holds(line); }

  void insert(LineId line, const Arrival& arrival) override {
    held_ += arrival.size;
    arrived_ += static_cast<std::uint32_t>(arrival.size.count);
    idle_.on_arrival(arrival.size, loop_.lap());
    State state = state_of(arrival, ghosts_.read(arrival.ghost));
    state.pages = static_cast<std::uint16_t>(arrival.size.count);
    enqueue(line, state);
  }

  void on_passed(LineId line) override {
    if (lines_[line].kind != Kind::awaited) return;
    if (loop_.on_use(lines_[line].sign)) doubted_before_ = sampled_at_;
    stop_awaiting(line);
  }

  bool join(std::span<const LineId> lines) override {
    const auto is_settled = [&](LineId line) {
      return lines_[line].kind == Kind::missed && age(line) > kLongestVisit;
    };
    if (std::ranges::count_if(lines, is_settled) > kMostSettledJoined) return false;
    const State largest =
        lines_[std::ranges::max(lines, {}, [&](LineId line) { return +lines_[line].pages; })];
    State whole{.heat = largest.kind == Kind::streamed ? largest.heat : kPassed,
                .kind = Kind::streamed};
    Pages sum;
    for (const LineId line : lines) sum += Pages{dequeue(line).pages};
    // Lines that lost pages to a discard still count them.
    held_ -= sum.beyond(kChunkPages);
    whole.pages = static_cast<std::uint16_t>(std::min(sum, kChunkPages).count);
    enqueue(lines.front(), whole);
    return true;
  }

  std::optional<Pages> loop_overflow() const override {
    return loop_.is_looping() ? std::optional(loop_.lap()) : std::nullopt;
  }

  void erase(LineId line) override { held_ -= Pages{dequeue(line).pages}; }

  Ghost evict(LineId line) override {
    const State state = lines_[line];
    Cause cause = state.kind == Kind::streamed ? Cause::age : Cause::other;
    if (chosen_ && chosen_->first == line) cause = chosen_->second;
    if (chosen_ && chosen_->first == line && state.kind != Kind::streamed) idle_.on_sample();
    chosen_.reset();
    erase(line);
    if (cause == Cause::probe) sampled_at_ = arrived_;
    loop_.on_eviction(Pages{state.pages}, cause);
    if (state.kind == Kind::missed && !is_room_cheap())
      lifetimes_.on_eviction(std::min(state.heat, kWarm), held_);
    return ghosts_.on_eviction(Pages{state.pages}, cause == Cause::other
                                                       ? state.heat
                                                       : kHottest + static_cast<unsigned>(cause));
  }

  const Ghosts* ghosts() const override { return &ghosts_; }

  std::optional<LineId> coldest() override {
    while (!awaited_.empty() && is_forsaken(awaited_.oldest)) stop_awaiting(awaited_.oldest);
    Fronts fronts;
    for (const LineQueue& queue : missed_) fronts.add(queue);
    chosen_.reset();
    if (const std::optional<LineId> streamed = choose_for_loop()) {
      // Missed lines are worth more than these, but may not stay for ever.
      const auto is_due = [&](LineId line) {
        return age(line).count >> std::max(lines_[line].heat, kWarm) > held_.count ||
               idle_.is_idle(age(line));
      };
      const auto due = std::ranges::find_if(fronts.all(), is_due);
      if (due != fronts.all().end()) return *due;
      // A little room is not worth the misses that the samples may cost.
      if (!idle_.wants_sample() || held_ - spent_ - awaited_pages_ < kChunkPages) return streamed;
      chosen_ = {coldest_of(fronts.all()), Cause::other};
      return chosen_->first;
    }
    for (const LineQueue* queue : {&passed_, &kept_, &awaited_}) fronts.add(*queue);
    if (fronts.count == 0) return {};
    return coldest_of(fronts.all());
  }

  LineId coldest_of(std::span<const LineId> lines) override {
    return std::ranges::max(lines, {}, [&](LineId line) { return coldness(line); });
  }

 private:
  static constexpr std::uint8_t kPassed = 0;
  static constexpr std::uint8_t kKept = 2;
  static constexpr std::uint8_t kNewlyMissed = 2;
  static constexpr std::uint8_t kWarm = Lifetimes::kHeats - 1;
  static constexpr std::uint8_t kHottest = 11;
  /// Above the heats, a ghost gives the cause for which a streamed line left.
  static_assert(kHottest + static_cast<unsigned>(LoopWatch::Cause::probe) <= Ghosts::kHottest);
  static constexpr Pages kLatelyPassed = kChunkPages * 4;
  /// Older lines came before the program's present visit to their chunk, and many are a hot set.
  static constexpr Pages kLongestVisit = kChunkPages * 40;
  static constexpr int kMostSettledJoined = 16;

  using Cause = LoopWatch::Cause;
  enum class Kind : std::uint8_t {
    missed,
    /// Missed too, but as part of a scan.
    in_run,
    /// Prefetched, and its stream has yet to pass it.
    awaited,
    /// Prefetched and passed, or filled in one go.
    streamed,
  };

  struct State {
    std::uint32_t queued_at = 0;
    std::uint16_t pages = 0;
    std::uint8_t heat = 0;
    Kind kind : 2 = Kind::missed;
    LoopWatch::Sign sign : 2 = LoopWatch::Sign::none;
  };

  /// The oldest lines of some queues.
  struct Fronts {
    void add(const LineQueue& queue) {
      if (!queue.empty()) lines[count++] = queue.oldest;
    }
    std::span<const LineId> all() const { return {lines.data(), count}; }

    std::array<LineId, kHottest + 4> lines{};
    std::size_t count = 0;
  };

  /// One step of heat for each halving of `absence` below `par`; a step back for each doubling.
  static int gain(Pages absence, Pages par) {
    const auto log = [](Pages pages) { return static_cast<int>(std::bit_width(pages.count)); };
    const Pages ratio = par * 16 / (absence.count + 1);
    return std::clamp<int>(log(ratio) - 4, -3, kHottest);
  }

  State state_of(const Arrival& arrival, std::optional<Ghosts::Return> back) {
    const auto cause =
        back && back->heat > kHottest ? static_cast<Cause>(back->heat - kHottest) : Cause::other;
    if (cause != Cause::other) back->heat = kPassed;
    if (cause == Cause::probe) loop_.on_sample_back(arrival.size, back->absence);
    if (arrival.prefetched) {
      const auto absence = back ? std::optional(back->absence) : std::nullopt;
      const auto [sign, should_stay] = loop_.on_arrival(arrival.size, absence, cause);
      return State{.heat = should_stay ? kKept : kPassed, .kind = Kind::awaited, .sign = sign};
    }
    // Several lines that came at once without being fetched: the program is filling new memory.
    if (arrival.size > line_) return State{.heat = kKept, .kind = Kind::streamed};
    if (back && cause == Cause::other && back->heat != kPassed) idle_.on_return();
    if (!runs_.extends_run(arrival.key)) return State{.heat = heat_of_missed(back)};
    const int heat = back ? static_cast<int>(back->heat) + gain(back->absence, held_) : 0;
    return State{.heat = static_cast<std::uint8_t>(std::clamp<int>(heat, 0, kWarm)),
                 .kind = Kind::in_run};
  }

  /// A miss costs far more than a streamed page, so room that lies behind streams is cheap to take.
  /// Only then do heats above kWarm count.
  bool is_room_cheap() const { return spent_ > held_ / 8; }

  std::uint8_t heat_of_missed(std::optional<Ghosts::Return> back) {
    if (!back) return is_room_cheap() ? kWarm : kNewlyMissed;
    const auto heat = static_cast<int>(back->heat);
    if (is_room_cheap()) {
      return std::clamp<int>(std::max<int>(heat, kWarm) + gain(back->absence, held_ * 64), kWarm,
                             kHottest);
    }
    lifetimes_.on_return(std::min<int>(heat, kWarm), back->absence, held_);
    return std::clamp<int>(std::min<int>(heat, kWarm) + gain(back->absence, held_ * 3 / 8), 0,
                           kWarm);
  }

  /// In pages that have arrived since the line joined its queue.
  Pages age(LineId line) const { return Pages{arrived_ - lines_[line].queued_at}; }

  /// A stream that has not come by now has ended, or was a wrong guess. In a loop the line would
  /// then leave at once, so it gets longer unless such lines fill half the room.
  bool is_forsaken(LineId awaited) const {
    const bool is_patient = loop_.is_looping() && awaited_pages_ <= held_ / 2;
    return age(awaited) > (is_patient ? held_ * 2 : held_ / 2);
  }

  /// A streamed line that is to leave out of the usual order, if any.
  std::optional<LineId> choose_for_loop() {
    const std::optional<LineId> oldest = oldest_streamed();
    if (!oldest) return {};
    if (doubted_before_ && age(*oldest).count > arrived_ - *doubted_before_) return oldest;
    doubted_before_.reset();
    // All that the probe stood for has left meanwhile.
    if (loop_.is_probing() && age(*oldest).count < arrived_ - sampled_at_) loop_.end_probe();
    if (const std::optional<double> place = loop_.wanted_sample()) {
      chosen_ = {streamed_at(*place), Cause::probe};
    } else if (loop_.is_looping() && !passed_.empty()) {
      const LineId newest = lines_.newest(passed_);
      chosen_ = {newest, age(newest) <= kLatelyPassed ? Cause::just_passed : Cause::other};
    }
    return chosen_ ? std::optional(chosen_->first) : std::nullopt;
  }

  /// `place` is a fraction of the streamed pages, of which there are some.
  LineId streamed_at(double place) const {
    constexpr std::uint32_t kLongestWalk = 1U << 18U;
    double to_skip = place * static_cast<double>(spent_.count);
    LineId found = 0;
    for (const LineQueue* queue : {&kept_, &passed_}) {
      LineId line = queue->oldest;
      for (auto left = std::min(queue->length, kLongestWalk); left > 0 && to_skip >= 0; --left) {
        found = std::exchange(line, lines_.after(line));
        to_skip -= lines_[found].pages;
      }
    }
    return found;
  }

  std::optional<LineId> oldest_streamed() const {
    if (passed_.empty() || kept_.empty()) return (kept_.empty() ? passed_ : kept_).front();
    return age(kept_.oldest) > age(passed_.oldest) ? kept_.oldest : passed_.oldest;
  }

  /// Lines too new to have been used rank below all others, and by age alone.
  double coldness(LineId line) const {
    const State& state = lines_[line];
    const Pages waited = age(line);
    if (state.kind == Kind::awaited || waited < std::max(held_ / 32, line_ * 2))
      return -1.0 / static_cast<double>(waited.count + 1);
    // Its age is about to wrap.
    if (waited.count > INT32_MAX) return static_cast<double>(waited.count);
    const bool adapts = state.kind == Kind::missed && !is_room_cheap();
    const double laps = adapts ? lifetimes_.laps(std::min(state.heat, kWarm)) : 1U << state.heat;
    return static_cast<double>(waited.count) / laps;
  }

  LineQueue& queue_of(State state) {
    if (state.kind == Kind::awaited) return awaited_;
    if (state.kind != Kind::streamed) return missed_[state.heat];
    return state.heat == kPassed ? passed_ : kept_;
  }
  static Pages spent(State state) {
    return Pages{state.kind == Kind::streamed || state.kind == Kind::in_run ? state.pages : 0U};
  }

  void stop_awaiting(LineId line) {
    State state = dequeue(line);
    state.kind = Kind::streamed;
    enqueue(line, state);
  }

  State dequeue(LineId line) {
    spent_ -= spent(lines_[line]);
    if (lines_[line].kind == Kind::awaited) awaited_pages_ -= Pages{lines_[line].pages};
    return lines_.remove(queue_of(lines_[line]), line);
  }

  void enqueue(LineId line, State state) {
    spent_ += spent(state);
    if (state.kind == Kind::awaited) awaited_pages_ += Pages{state.pages};
    state.queued_at = arrived_;
    lines_.push(queue_of(state), line, state);
  }

  Pages line_;
  LineTable<State> lines_;
  /// By heat.
  std::array<LineQueue, kHottest + 1> missed_{};
  LineQueue awaited_;
  LineQueue passed_;
  /// Streamed lines that are likely to be used again soon: new ones, and those that came back
  /// early.
  LineQueue kept_;
  Ghosts ghosts_;
  Lifetimes lifetimes_;
  LoopWatch loop_;
  IdleWatch idle_;
  /// What choose_for_loop() last chose for a cause other than age.
  std::optional<std::pair<LineId, Cause>> chosen_;
  std::uint32_t sampled_at_ = 0;
  /// The probe of that time failed, so older streamed lines must leave, and earn their place again.
  std::optional<std::uint32_t> doubted_before_;
  RunDetector runs_;
  Pages held_;
  /// Held by lines that a stream has finished with.
  Pages spent_;
  Pages awaited_pages_;
  std::uint32_t arrived_ = 0;
};

}  // namespace

std::unique_ptr<Replacement> make_s3_fifo(CacheShape shape) {
  return std::make_unique<S3Fifo>(shape);
}

}  // namespace far
