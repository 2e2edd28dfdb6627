#include "policies/runahead_payoff.h"

#include <algorithm>

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostSites = 4096;
constexpr std::uint32_t kLongestPause = 2048;
/// In misses.
constexpr int kMostCredit = 256;
/// One part in this many of the time of plain misses may go to runs that lose.
constexpr int kLossShare = 64;
/// A page that is not needed costs its own time, and pushes out one that is.
constexpr float kWeightOfWaste = 4;
constexpr std::uint32_t kTestsRemembered = 16;
constexpr std::uint32_t kRunsBetweenTests = 4;

/// Each run waits for a whole round trip once, which this keeps to a few per cent of its time.
std::uint32_t depth_for(Duration miss) { return std::clamp<std::int64_t>(miss / 250ns, 128, 512); }

}  // namespace

RunaheadPayoff::Plan RunaheadPayoff::on_miss(std::uint64_t instruction, Duration miss,
                                             std::uint64_t room) {
  if (sites_.size() == kMostSites) sites_.clear();
  Site& site = sites_[instruction];
  allowance_ += allowance_ < miss * kMostCredit ? miss / kLossShare : 0ns;
  if (site.paused_for < site.pause) return ++site.paused_for, Plan{};
  const bool has_proved_itself = site.credit > kFirstCredit;
  if (room < kLeastDepth / 2 || (allowance_ <= 0ns && !has_proved_itself)) return {};
  const std::uint32_t most = std::min<std::uint64_t>(depth_for(miss), room);
  site.depth = std::min(site.depth, std::max(most, kLeastDepth));
  return {std::min(site.depth, most), site.depth < most || ++site.runs % kRunsBetweenTests == 0};
}

void RunaheadPayoff::on_run(std::uint64_t instruction, std::uint64_t pages, Duration held,
                            Duration miss) {
  const auto found = sites_.find(instruction);
  if (found == sites_.end()) return;
  Site& site = found->second;
  const float worth = static_cast<float>(pages) * (1 - kWeightOfWaste * (1 - site.accuracy));
  // The thread would have waited for one miss anyway.
  const auto gain = std::chrono::duration_cast<Duration>(miss * (worth + 1)) - held;
  const Duration most = std::max(miss * kMostCredit, 8 * kFirstCredit);
  site.credit = std::clamp(site.credit + gain, Duration{}, most);
  allowance_ = std::clamp(allowance_ + (gain < 0ns ? gain : gain / 4), -most, most);
  site.paused_for = 0;
  if (site.credit > 0ns) {
    site.pause /= 4;
  } else {
    site.pause = std::min(site.pause * 2 + 1, kLongestPause);
    site.depth = std::max(site.depth / 2, kLeastDepth);
  }
}

void RunaheadPayoff::on_test(std::uint64_t instruction, bool was_needed) {
  const auto found = sites_.find(instruction);
  if (found == sites_.end()) return;
  Site& site = found->second;
  site.tests = std::min(site.tests + 1, kTestsRemembered - 4);
  site.accuracy +=
      ((was_needed ? 1.0F : 0.0F) - site.accuracy) / static_cast<float>(site.tests + 4);
  site.depth = std::clamp(was_needed ? site.depth * 2 : site.depth / 2, kLeastDepth, 1U << 16U);
}

}  // namespace far
