#pragma once

#include "policies/tuning/phases.h"
#include "policies/tuning/sizing.h"

namespace far::tuning {

/// A group's part in one phase, and the stall that each size of its section would cause there.
class GroupInPhase {
 public:
  GroupInPhase(const Profile& profile, const Group& group, const Phase& phase);

  /// The most pages that it has at once.
  double size() const { return size_; }
  /// Whether bringing it in whole beats waiting for its misses.
  bool is_worth_fetching() const;
  /// For a phase that uses it, with a section of at least `least` and at most `most`.
  SizeRequest claim_in_use(Pages least, Pages most) const;
  /// For a phase that only keeps it, or fetches it for the next.
  SizeRequest claim_at_rest(Pages most) const;

 private:
  double stall(Pages room) const;
  Pages room_for_all() const;

  const Profile& profile_;
  const Group& group_;
  std::vector<Use> uses_;
  double size_ = 0;
  double fresh_ = 0;
  double reused_ = 0;
  double written_ = 0;
};

}  // namespace far::tuning
