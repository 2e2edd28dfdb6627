#include "policies/phase_tracker.h"

#include <algorithm>
#include <utility>

#include "policies/config_values.h"

namespace far {
namespace {

/// No phase that is worth moving memory for is over this soon.
constexpr Duration kHasty = std::chrono::milliseconds(5);
/// Nor does one mostly wait while less than this moves, which on a slow link takes longer.
constexpr Pages kLittle = to_pages(mib(1));

}  // namespace

PhaseTracker::PhaseTracker(std::vector<PhaseConfig> phases) : phases_(std::move(phases)) {
  for (const PhaseConfig& phase : phases_) planned_ |= phase.used;
}

std::optional<std::size_t> PhaseTracker::phase_using(SectionSet sections) const {
  const auto suits = [&](std::size_t phase) {
    return (phases_[phase].used & sections) == sections;
  };
  if (current_) {
    for (const std::size_t expected : current()->next) {
      if (suits(expected)) return expected;
    }
  }
  const std::size_t first = current_ ? *current_ + 1 : 0;
  for (std::size_t step = 0; step < phases_.size(); ++step) {
    const std::size_t phase = (first + step) % phases_.size();
    if (suits(phase)) return phase;
  }
  return {};
}

void PhaseTracker::enter(std::size_t phase) {
  current_ = phase;
  unexpected_ = {};
  tally_ = {};
  ++changes_;
}

void PhaseTracker::note(Activity activity, Instant now) {
  tally_.moved += activity.moved;
  if (activity.stall > Duration{}) {
    // Threads wait side by side, and some began in the phase before.
    tally_.waited += std::min(activity.stall, now - std::max(entered_, tally_.settled));
    tally_.settled = now;
    tally_.is_waiting = false;
  }
  if (activity.misses > 0 && !std::exchange(tally_.is_waiting, true)) tally_.settled = now;
}

bool PhaseTracker::has_only_waited(Instant now) const {
  return tally_.moved < kLittle && tally_.waited > (now - entered_) / 2;
}

bool PhaseTracker::on_faults(std::size_t section, Pages pages, Instant now) {
  const SectionSet cue = only_section(section) & planned_ & ~(current_ ? current()->used : 0);
  if (cue == 0 || has_given_up()) return false;
  unexpected_[section] += pages;
  if (unexpected_[section] < kCue) return false;

  const bool quick = current_ && now - entered_ < kHasty;
  const bool hasty = quick || (current_ && has_only_waited(now));
  hasty_changes_ = hasty ? hasty_changes_ + 1 : 0;
  if (has_given_up()) {
    current_.reset();
    return true;
  }
  // Cues that come together mean that the sections are in use together.
  const std::optional<std::size_t> both = quick ? phase_using(cue | last_cue_) : std::nullopt;
  enter(both ? *both : *phase_using(cue));
  last_cue_ = both ? cue | last_cue_ : cue;
  entered_ = now;
  return true;
}

bool PhaseTracker::on_mapping(std::size_t section, SectionSet PhaseConfig::*cue, Instant now) {
  if (phases_.empty() || has_given_up()) return false;
  const std::vector<std::size_t> first{0};
  for (const std::size_t expected : current_ ? current()->next : first) {
    if ((phases_[expected].*cue & only_section(section)) == 0) continue;
    enter(expected);
    last_cue_ = 0;
    entered_ = now;
    return true;
  }
  return false;
}

bool PhaseTracker::on_alloc(std::size_t section, Instant now) {
  return on_mapping(section, &PhaseConfig::on_alloc, now);
}

bool PhaseTracker::on_free(std::size_t section, Instant now) {
  return on_mapping(section, &PhaseConfig::on_free, now);
}

bool PhaseTracker::on_mark(std::string_view name) {
  for (std::size_t phase = 0; phase < phases_.size(); ++phase) {
    if (!config::same_word(phases_[phase].name, name) || current_ == phase) continue;
    hasty_changes_ = 0;
    enter(phase);
    return true;
  }
  return false;
}

}  // namespace far
