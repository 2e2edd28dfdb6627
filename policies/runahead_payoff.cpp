#include "policies/runahead_payoff.h"

#include <algorithm>

namespace far {
namespace {

using namespace std::chrono_literals;

/// Misses are slow just after a run, which would make runs look better than they are. So after many
/// runs, some misses go without one.
constexpr std::uint32_t kUnsettledMisses = 8;
constexpr std::uint32_t kWaitsSampled = 16;
constexpr std::uint32_t kMostBlindRuns = 64;
constexpr std::uint32_t kRefusalsBeforeRest = 32;
constexpr std::uint64_t kShortestRest = 256;
constexpr std::uint64_t kLongestRest = 4096;
constexpr std::size_t kMostSites = 4096;
constexpr std::uint64_t kLeastRoom = 4;
/// A site that loses sits out twice its loss at first, and in the end 2 to this power times.
constexpr std::uint32_t kMostDoublings = 7;
constexpr std::uint64_t kLongestPause = 8192;
/// In misses.
constexpr int kMostCredit = 256;
/// One part in this many of the time of plain misses may go to runs that lose.
constexpr int kLossShare = 100;
/// More may go at first, while the interpreter learns the program.
constexpr int kLearningFactor = 3;
constexpr Duration kLearningTime = 50ms;
/// A page that is not needed costs its own time, and pushes out one that is.
constexpr float kWeightOfWaste = 2;
constexpr std::uint32_t kTestsRemembered = 16;
/// The accuracy that an instruction starts with counts for so many tests.
constexpr std::uint32_t kTestsAssumed = 4;
constexpr std::uint32_t kRunsBetweenTests = 8;

/// Each run waits for a whole round trip once, which this keeps to a few per cent of its time.
std::uint32_t depth_for(Duration miss) { return std::clamp<std::int64_t>(miss / 250ns, 128, 512); }

}  // namespace

void RunaheadPayoff::note_wait(Duration wait) {
  if (++misses_since_run_ <= kUnsettledMisses) return;
  if (misses_since_run_ >= kUnsettledMisses + kWaitsSampled) blind_runs_ = 0;
  // A wait for a core or for a failed node must not pass for the link's round trip.
  wait_ += (std::min(wait, wait_ * 3 + 1us) - wait_) / 16;
}

bool RunaheadPayoff::sits_out_miss() {
  if (rest_ == 0) return false;
  --rest_;
  earn_allowance();
  return true;
}

void RunaheadPayoff::earn_allowance() {
  const Duration share = miss() / kLossShare * (earned_ < kLearningTime ? kLearningFactor : 1);
  earned_ += share;
  if (allowance_ < miss() * kMostCredit) allowance_ += share;
}

RunaheadPayoff::Plan RunaheadPayoff::on_miss(std::uint64_t instruction, std::uint64_t room) {
  if (blind_runs_ >= kMostBlindRuns) return {};
  const Duration miss = this->miss();
  if (sites_.size() == kMostSites) {
    // One that pays would have to wait for the allowance, which the rest keep empty.
    std::erase_if(sites_, [](const auto& each) { return each.second.credit <= kFirstCredit; });
    if (sites_.size() > kMostSites / 2) sites_.clear();
  }
  Site& site = sites_[instruction];
  earn_allowance();
  const bool has_proved_itself = site.credit > kFirstCredit;
  if (site.pause > 0 || room < kLeastRoom || (allowance_ <= 0ns && !has_proved_itself)) {
    site.pause -= site.pause > 0 ? 1 : 0;
    if (paid_refusals_ > 0) return --paid_refusals_, Plan{};
    if (++refusals_ % kRefusalsBeforeRest != 0) return {};
    const std::uint64_t debt = std::max(-allowance_, 0ns) * kLossShare / kLearningFactor / miss;
    const std::uint64_t idle = room < kLeastRoom ? kLongestRest : std::max(site.pause, debt);
    rest_ = idle < kShortestRest ? 0 : std::min(idle, kLongestRest);
    site.pause -= std::min(site.pause, rest_);
    return {};
  }
  refusals_ = 0;
  const std::uint32_t most = std::min<std::uint64_t>(depth_for(miss), room);
  site.depth = std::min(site.depth, std::max(most, kLeastDepth));
  return {std::min(site.depth, most),
          site.depth < most || site.losses > 0 || ++site.runs % kRunsBetweenTests == 0};
}

void RunaheadPayoff::on_run(std::uint64_t instruction, std::uint64_t pages, Duration held) {
  misses_since_run_ = 0;
  ++blind_runs_;
  const Duration miss = this->miss();
  const auto found = sites_.find(instruction);
  if (found == sites_.end()) return;
  Site& site = found->second;
  const float worth = static_cast<float>(pages) * (1 - kWeightOfWaste * (1 - site.accuracy));
  // The thread would have waited for one miss anyway.
  const auto gain =
      std::chrono::duration_cast<Duration>(miss * (worth + 1)) - std::max(held + kFaultTime, miss);
  const Duration most = std::max(miss * kMostCredit, 16 * kFirstCredit);
  site.credit = std::clamp(site.credit + gain, Duration{}, most);
  allowance_ = std::clamp(allowance_ + (gain < 0ns ? gain : gain / 16), -most, most);
  if (gain > 0ns)
    paid_refusals_ = std::min<std::uint64_t>(paid_refusals_ + gain * 4 / miss, kLongestRest);
  if (site.credit > 0ns) {
    site.losses /= 2;
  } else {
    site.losses = std::min(site.losses + 1, kMostDoublings);
    site.pause =
        std::min(static_cast<std::uint64_t>(-gain / miss + 1) << site.losses, kLongestPause);
  }
}

void RunaheadPayoff::on_test(std::uint64_t instruction, bool was_needed) {
  const auto found = sites_.find(instruction);
  if (found == sites_.end()) return;
  Site& site = found->second;
  site.tests = std::min(site.tests + 1, kTestsRemembered - kTestsAssumed);
  site.accuracy +=
      ((was_needed ? 1.0F : 0.0F) - site.accuracy) / static_cast<float>(site.tests + kTestsAssumed);
  site.depth = std::clamp(was_needed ? site.depth * 2 : site.depth / 2, kLeastDepth, 1U << 16U);
}

}  // namespace far
