#pragma once

#include "client/pager/installer.h"

namespace far {

// These queue an errand, for the next HintRunner::advance(). Any range will do: what is not heap is
// skipped, and a flood loses its newest errands rather than take memory.

/// Fetches `range` as room allows, and stops at half of what its share has unpinned.
void fetch_ahead(Context& context, Process& process, PageRange range);
/// Puts the local pages of `range` before all others of their share, for when room is needed.
void send_away_first(Context& context, Process& process, PageRange range);
/// Evicts them even though there is room.
void send_away_now(Context& context, Process& process, PageRange range);
/// Keeps local what is pinned in `range`, fetching it if need be, and lets go of what is not.
void follow_pins(Context& context, Process& process, PageRange range);

/// Carries out errands, a few microseconds' worth at a time, within the budget.
class HintRunner {
 public:
  HintRunner(Context& context, Installer& installer) : context_(context), installer_(installer) {}

  /// Adds the process to `chosen` if it has new victims. Returns whether it could go on at once.
  bool advance(Process& process, std::vector<Process*>& chosen);

 private:
  /// `step` is given a part of one region and one chunk, and returns false if it has to wait.
  template <typename Step>
  void work_through(Process& process, std::deque<Errand>& errands, Step step);
  /// Follows every pin again after a restart, a remap, or a rise of their limit.
  void review_pins(Process& process);
  bool repin(Process& process, const Region& part);
  bool send_away(Process& process, const Errand& errand, const Region& part,
                 std::vector<Process*>& chosen);
  bool fetch(Process& process, Errand& errand, const Region& part);
  bool start_fetch(Process& process, Errand& errand, PageRange run, std::uint8_t section);

  Context& context_;
  Installer& installer_;
  /// In page entries looked at.
  std::int64_t work_left_ = 0;
};

}  // namespace far
