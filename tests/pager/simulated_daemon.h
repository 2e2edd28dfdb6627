#pragma once

#include <filesystem>

#include "client/pager/pager.h"
#include "tests/pager/simulated_space.h"

namespace far::testing {

/// Thrown through the pager, which then gets no further than it would after SIGKILL.
struct Killed {};

/// One life of fard: the real pager and store, driven as its worker and admission drive them.
class SimulatedDaemon {
 public:
  /// Takes over whatever `state` holds.
  SimulatedDaemon(World& world, Programs& programs, const std::filesystem::path& state,
                  Interlude interlude);
  ~SimulatedDaemon();

  /// Polls only if a worker would have woken. Returns whether anything happened.
  bool step();
  bool has_chores() { return store_->movers().busy(); }
  bool has_events_waiting(const SimulatedProgram& program);
  /// Throws Error unless everything is free, as it must be once every process has ended.
  void check_nothing_is_held();
  /// Throws Error if a thread has been held for too long, or a presence table is unsafe.
  void check_runahead();
  /// Adds what only the daemon can see to the world's sightings.
  void note_sightings();

 private:
  void recover();
  void connect(SimulatedProgram& program);
  bool dispatch();

  World& world_;
  Programs& programs_;
  Interlude interlude_;
  std::unique_ptr<NodeStore> store_;
  WatchedStore watched_store_;
  SimulatedSpace::Surroundings surroundings_;
  Tables tables_;
  Pager pager_;
  Job* job_ = nullptr;
  /// Known from before the restart, and not yet back.
  std::map<ProcessId, std::uint64_t> absent_;
};

}  // namespace far::testing
