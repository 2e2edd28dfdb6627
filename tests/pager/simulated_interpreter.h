#pragma once

#include "base/mapping.h"
#include "client/pager/layout/process.h"
#include "tests/pager/simulated_program.h"
#include "tests/pager/watched_store.h"

namespace far::testing {

/// One daemon's link to the interpreter of one process. It mostly names what a thread is about to
/// touch, but the program can make it say anything, at any time or never.
class SimulatedInterpreter final : public Interpreter {
 public:
  SimulatedInterpreter(World& world, SimulatedProgram& program, Interlude& interlude)
      : world_(world), program_(program), interlude_(interlude) {}

  std::optional<runahead::Registers> registers_of(std::uint32_t thread, PageNumber page) override;
  bool ask(const runahead::Request& request) override;
  bool hear(runahead::Findings& findings) override;
  runahead::PresenceTable* presence() override { return table_.as<runahead::PresenceTable>(); }
  void release_unused() override;

  /// An edge, as the daemon's poller reports it.
  bool has_spoken();
  /// Throws Error if the table calls a page local that is not heap. Call between polls.
  void check_presence(const Process& process);

 private:
  void foresee(const runahead::Request& request, Instant when);
  runahead::Findings nonsense(std::uint32_t run);
  PageNumber any_page();
  void end();

  World& world_;
  SimulatedProgram& program_;
  Interlude& interlude_;
  /// Empty until it has started.
  Mapping table_;
  bool is_used_ = false;
  /// What it has yet to say, and what it has said that the pager has yet to hear.
  std::multimap<Instant, runahead::Findings> planned_;
  std::deque<runahead::Findings> said_;
  std::uint32_t last_run_ = 0;
  /// Every pass of this run claims to lead on.
  std::uint32_t endless_run_ = 0;
  Instant talks_until_;
  /// The pages outside the address space that it has named lately.
  std::deque<PageNumber> strays_;
  /// The last page that the table was seen to call local.
  std::optional<PageNumber> seen_local_;
};

}  // namespace far::testing
