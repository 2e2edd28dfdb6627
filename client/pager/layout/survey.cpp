#include "client/pager/layout/survey.h"

namespace far {
namespace {

constexpr Duration kSettlePeriod = std::chrono::milliseconds(200);
constexpr Pages kMostSurveyed = to_pages(gib(1));

}  // namespace

void Survey::inherit(const Survey& parent, Instant start) {
  for (const RangeSet* set : {&parent.doubtful_, &parent.settling_, &parent.due_}) due_.add(*set);
  start_ = start;
}

bool Survey::remove(PageRange range) {
  const bool was_doubtful = doubtful_.remove(range);
  const bool was_settling = settling_.remove(range);
  return due_.remove(range) || was_doubtful || was_settling;
}

bool Survey::settle(shim::Channel& channel, Instant now) {
  if (!settling_.empty() && channel.settled.load() == settle_round_) {
    due_.add(std::exchange(settling_, {}));
  }
  if (!settling_.empty() || doubtful_.empty() || now < next_settle_) return false;
  settling_ = std::exchange(doubtful_, {});
  next_settle_ = now + kSettlePeriod;
  settle_round_ = channel.settle_asked.load() + 1;
  channel.settle_asked.store(settle_round_);
  return true;
}

void Survey::take_runs(const RegionMap& regions, Instant now, std::vector<PageRange>& runs) {
  Pages left = kMostSurveyed;
  while (now >= start_ && !due_.empty() && left > Pages{} && runs.size() < shim::kTaskPages) {
    PageRange range = due_.front();
    if (const std::optional<Region> tracked = regions.first_within(range)) {
      runs.push_back(tracked->range.within(PageRange::of(tracked->range.first, left)));
      left -= runs.back().size();
      range.end = runs.back().end;
    }
    due_.remove(range);
  }
}

}  // namespace far
