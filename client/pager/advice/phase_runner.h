#pragma once

#include "client/pager/evict/residency.h"
#include "client/pager/layout/process_registry.h"
#include "policies/phase_tracker.h"

namespace far {

/// Carries out a job's plan: at each change of phase it resizes the sections, which sends finished
/// ones away, and fetches what the phase and the next one need. After a restart it starts afresh.
class PhaseRunner {
 public:
  PhaseRunner(Residency& residency, const ProcessRegistry& processes, const Instant& now)
      : residency_(residency), processes_(processes), now_(now) {}

  /// Call once victims have been chosen. Returns when the next round is due.
  Instant advance(Job& job);
  /// The program has called far_phase, with this text of its own.
  static void mark(Job& job, std::string name);
  static std::uint64_t marks(const Job& job);
  static const PhaseTracker& tracker_of(const Job& job);

 private:
  bool sees_new_phase(Job& job) const;
  /// Calls `visit(Process&, PageRange)` for each of the section's regions.
  template <typename Visit>
  void for_each_region(const Job& job, std::size_t section, Visit visit) const;
  void fetch(const Job& job, std::size_t section, bool is_in_use) const;

  Residency& residency_;
  const ProcessRegistry& processes_;
  const Instant& now_;
};

}  // namespace far
