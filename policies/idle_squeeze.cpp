#include "policies/idle_squeeze.h"

#include <algorithm>

namespace far {
namespace {

constexpr Pages kFirstStep{16};
/// Eviction keeps up to this much of a budget free, which must not pass for idle memory.
constexpr Pages kSlack = kChunkPages;
/// A job that stalls for so many times its share has woken up, and gets everything back at once.
constexpr double kWakingUp = 8;
constexpr double kLongestDebtSeconds = 600;
/// A chunk that leaves brings a burst of misses, which the quiet second before it may pay for.
constexpr double kLongestCreditSeconds = 1;
/// Of the share, so that no stretch of more than ten seconds passes it by spending credit.
constexpr double kAim = 0.9;

}  // namespace

void IdleSqueeze::update(const Epoch& epoch, double stall_share) {
  using Seconds = std::chrono::duration<double>;
  const double allowed = Seconds(epoch.length).count() * stall_share;
  const double stall = Seconds(epoch.stall).count();
  debt_ = std::clamp(debt_ + stall - allowed * kAim, -kLongestCreditSeconds * stall_share,
                     kLongestDebtSeconds * stall_share);
  if (stall > allowed && debt_ > 0) {
    if (ceiling_ && step_ > Pages{}) last_safe_ = *ceiling_ + step_;
    step_ = {};
    if (stall > allowed * kWakingUp) ceiling_.reset();
    // Room for what it has just missed, and for more of the same.
    if (ceiling_) *ceiling_ += std::max(*ceiling_ / 16, epoch.fetched * 4);
    return;
  }
  if (debt_ > 0) return;
  const Pages now = std::min(ceiling_.value_or(Pages{UINT64_MAX}), epoch.local + kSlack);
  // What a step costs shows only afterwards, so steps grow only while they cost little.
  if (stall < allowed / 2) step_ = step_ * 2;
  if (stall > allowed * kAim) step_ = step_ / 2;
  if (now <= last_safe_) last_safe_ = {};
  step_ = std::max(kFirstStep, std::min({step_, now / 16, (now - last_safe_) / 2}));
  ceiling_ = std::max(now.beyond(step_), epoch.floor);
}

}  // namespace far
