#include "policies/replace/loop_watch.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace far {
namespace {

/// Each sample may cost a wait and a chunk, so a steady loop gives one in so many laps.
constexpr std::uint64_t kLapsBetweenProbes = 8;
constexpr Pages kLeastBetweenProbes = kChunkPages * 16;
constexpr int kWideProbe = 4;
constexpr int kFewestWitnesses = 4;
/// Absences differ by this much within one loop, since lines leave in batches.
constexpr Pages kJitter = kChunkPages * 3;
/// The lap is an average over about so many arrivals.
constexpr Pages kMemory = kChunkPages * 8;

}  // namespace

std::optional<double> LoopWatch::wanted_sample() const {
  const bool is_due = probe_ ? probe_->samples_to_take > 0 : is_in_doubt_ || now_ >= probe_due_;
  if (!is_looping_ || !is_due) return {};
  // Steps of the golden ratio spread any number of samples evenly.
  return std::fmod((samples_ + 1) * std::numbers::phi, 1.0);
}

void LoopWatch::on_eviction(Pages size, Cause cause) {
  if (cause == Cause::probe) {
    if (!probe_) {
      const bool is_wide = std::exchange(is_in_doubt_, false);
      probe_ =
          Probe{.began = now_, .is_wide = is_wide, .samples_to_take = is_wide ? kWideProbe : 1};
    }
    --probe_->samples_to_take;
    probe_->left += size;
    ++samples_;
  }
  now_ += size;
}

void LoopWatch::on_sample_back(Pages size, Pages absence) {
  if (!left_since_probe(absence)) return;
  probe_->returned += size;
  if (probe_->samples_to_take == 0 && probe_->returned * 8 >= probe_->left * 7) end_probe();
}

LoopWatch::Verdict LoopWatch::on_arrival(Pages size, std::optional<Pages> absence, Cause cause) {
  const Pages longest = lap_ * 2 + kJitter;
  const Pages away = absence.value_or(longest);
  const bool is_early = cause != Cause::age && away * 2 < lap_ && away + kJitter < lap_;
  Verdict verdict{.sign = cause == Cause::age && !is_looping_ ? Sign::loop : Sign::none,
                  .should_stay = is_early || cause == Cause::probe};
  // A wide probe that is under way will tell, and data that keeps coming must not probe without
  // end.
  if (away >= longest && !(probe_ && probe_->is_wide) && now_ >= calm_until_) {
    is_in_doubt_ = true;
    probe_.reset();
  }

  if (cause == Cause::just_passed && !is_early && left_since_probe(away) &&
      now_ - probe_->began > lap_ + kJitter) {
    probe_->is_overdue = true;
    verdict.sign = Sign::full_circle;
  }
  // These have not been away for a lap.
  if (verdict.should_stay) return verdict;
  const Pages sample = std::min(away, now_);
  lap_ = lap_ == Pages{} ? sample
                         : (lap_ * (kMemory - size).count + sample * size.count) / kMemory.count;
  return verdict;
}

bool LoopWatch::on_use(Sign sign) {
  if (sign == Sign::loop) is_looping_ = true;
  if (sign != Sign::full_circle || !probe_ || !probe_->is_overdue) return false;
  // A wrong guess of the prefetcher's looks the same, but seldom comes in numbers.
  if (++probe_->witnesses < kFewestWitnesses) return false;
  // One sample is too little to go by.
  const bool has_failed = probe_->is_wide;
  end_probe();
  is_looping_ = !has_failed;
  is_in_doubt_ = !has_failed;
  return has_failed;
}

void LoopWatch::end_probe() {
  probe_.reset();
  calm_until_ = now_ + kLeastBetweenProbes;
  probe_due_ = calm_until_ + lap_ * kLapsBetweenProbes;
}

}  // namespace far
