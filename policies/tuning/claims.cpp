#include "policies/tuning/claims.h"

#include <algorithm>
#include <set>

namespace far::tuning {
namespace {

/// A prefetcher keeps about this many of a stride's misses in flight.
constexpr double kStrideOverlap = 4;
/// The part of a move that the program feels while it is busy with other objects.
constexpr double kFeltAhead = 0.25;
/// Another input may be somewhat larger, and a section that then falls short misses often.
constexpr double kHeadroom = 1.125;
constexpr double kRiskWithoutHeadroom = 0.1;
/// A section with this much moves whole chunks as huge pages.
constexpr Pages kRoomForChunks = kChunkPages * 16;

/// The pager keeps some of a section free, so that a miss need not wait for an eviction.
double usable(Pages room) { return amount(room - std::min(room / 16, kChunkPages)); }

}  // namespace

GroupInPhase::GroupInPhase(const Profile& profile, const Group& group, const Phase& phase)
    : profile_(profile), group_(group) {
  for (const std::size_t stretch : phase.stretches) {
    const Use& use = uses_.emplace_back(use_of(group, profile.stretches[stretch]));
    size_ = std::max(size_, use.size);
    fresh_ += use.fresh;
    reused_ = std::max(reused_, use.footprint.used());
  }
  for (const std::size_t object : group.objects) {
    written_ = std::max(written_, profile.objects[object].written);
  }
}

bool GroupInPhase::is_worth_fetching() const {
  const bool foreseen = std::ranges::all_of(
      uses_, [](const Use& use) { return use.footprint.used() == 0 || use.prefetched > 0.5; });
  return !foreseen && reused_ * profile_.link.miss.front() > 2 * size_ * profile_.link.bulk();
}

double GroupInPhase::stall(Pages room) const {
  const LinkCosts& link = profile_.link;
  const double in_order = link.streamed(amount(room));
  const double foreseen =
      group_.pattern == Pattern::strided ? link.miss.front() / kStrideOverlap : in_order;
  double seconds = 0;
  for (const Use& use : uses_) {
    const double each = use.prefetched * foreseen + (1 - use.prefetched) * link.miss.front() +
                        written_ * link.bulk();
    seconds += use.footprint.misses(usable(room), use.size) * each + use.fresh * in_order;
  }
  return seconds;
}

Pages GroupInPhase::room_for_all() const {
  return whole(size_ + 2 + std::min(size_ / 15, amount(kChunkPages)));
}

SizeRequest GroupInPhase::claim_in_use(Pages least, Pages most) const {
  const Pages all = room_for_all();
  const Pages ample = whole(amount(all) * kHeadroom);
  std::set<Pages> sizes{least, all, ample, kRoomForChunks / 8, kRoomForChunks / 2, kRoomForChunks};
  for (std::uint64_t eighths = 1; eighths <= 8; ++eighths) {
    sizes.insert(std::min(all, most) * eighths / 8);
  }
  const double risk = is_worth_fetching() && all <= most
                          ? kRiskWithoutHeadroom * reused_ * profile_.link.miss.front()
                          : 0;
  SizeRequest claim{.accesses = 1 + fresh_};
  for (const Pages size : sizes) {
    if (size < least || size > std::max(most, least)) continue;
    const double seconds = stall(size) + (size < ample ? risk : 0);
    const bool gains = claim.options.empty() || seconds < claim.options.back().stall;
    if (gains || size == all)
      claim.options.push_back({size, seconds, std::min(usable(size), size_)});
  }
  for (const Use& use : uses_) claim.accesses += use.footprint.misses(0, use.size);
  const double from_afar = size_ > 0 ? std::max(0.0, 1 - fresh_ / size_) : 0;
  claim.move_cost = profile_.link.bulk() * (1 + written_) * from_afar;
  return claim;
}

SizeRequest GroupInPhase::claim_at_rest(Pages most) const {
  SizeRequest claim{.options = {{kSmallestShare}}, .move_cost = profile_.link.bulk() * kFeltAhead};
  if (size_ > amount(profile_.budget)) return claim;
  for (std::uint64_t quarters = 1; quarters <= 4; ++quarters) {
    const Pages size = room_for_all() * quarters / 4;
    if (size > kChunkPages && size <= most) {
      claim.options.push_back({size, 0, std::min(usable(size), size_)});
    }
  }
  return claim;
}

}  // namespace far::tuning
