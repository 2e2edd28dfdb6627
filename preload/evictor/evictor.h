#pragma once

#include <optional>

#include "preload/attach/cgroup.h"
#include "preload/attach/connection.h"
#include "preload/evictor/adoption.h"
#include "preload/evictor/privileges.h"
#include "preload/evictor/staging.h"
#include "preload/evictor/thread_watch.h"

namespace far::shim {

/// glibc has every thread take part in setuid and its kin by this signal. The shim's threads let in
/// no other, and the evictor only between tasks, since the handler reads the caller's stack.
inline constexpr unsigned kSetIdSignal = 33;
inline constexpr std::uint64_t kAllButSetId = ~(1ULL << (kSetIdSignal - 1));

/// With no signal that could be caught: a handler would only hang on its first far page.
[[noreturn]] void stop_process();

/// What one thread of the process does for fard. It holds the connection in a descriptor table of
/// its own, and moves pages, which only a thread of the same process may do.
class Evictor {
 public:
  /// What the thread shares with the others.
  struct Desk {
    /// Set if fard knows the process already.
    std::optional<Token> token;
    PageNumber identity;
    PageNumber staging_area;
    /// The program has another libc than this thread, or none.
    bool is_guest = false;
    MessageBuffer problem;
    /// Until every mapping that the shim knows has been handed over, it would pass for a raw one.
    std::atomic<bool> may_adopt;
    /// To be called between two tasks, and then cleared.
    std::atomic<void (*)()> errand;
  };

  explicit Evictor(Desk& desk) : desk_(desk), adoption_(desk.token.has_value()) {}

  /// Returns false, with the desk's problem, if it cannot.
  bool attach();
  Channel& channel() const { return connection_.channel(); }
  PageNumber doorbell() const { return staging_.doorbell(); }
  /// Returns if fard dismisses it.
  void serve();

 private:
  void run_task();
  void follow_settling();
  void upkeep();
  void report_cgroup();
  bool resume();
  void reconnect();

  Desk& desk_;
  Connection connection_;
  Staging staging_;
  ThreadWatch threads_;
  CgroupWatch cgroup_;
  Adoption adoption_;
  std::optional<privileges::Follower> follower_;
  std::optional<std::uint32_t> settling_round_;
  std::int64_t next_upkeep_ms_ = 0;
  std::int64_t next_cgroup_ms_ = 0;
  bool worked_since_upkeep_ = false;
};

}  // namespace far::shim
