#pragma once

#include <cstdint>

#include "base/smaps.h"
#include "preload/attach/connection.h"

namespace far::shim {

/// The anonymous memory that is resident, by an open /proc/thread-self/statm.
std::optional<Pages> read_anonymous(const Fd& statm);
Fd open_statm();

/// Finds the mappings that no call of libc's made: global variables, and those from raw calls.
///
/// Reading smaps takes long in a large process. So that is done only when the resident memory that
/// fard does not know of has changed, and that is looked at only as often as it does change.
class Adoption {
 public:
  /// A child is given time to call exec.
  explicit Adoption(bool is_forked_child);
  /// From now on, this process and its children are expected to make raw calls all the time.
  static void expect_raw_calls();

  /// `spare` is what the evictor itself holds.
  void tend(const Connection& connection, Pages spare);
  /// A mapping can be replaced, by a stack too, between its finding and its registration.
  void check_before_eviction(const Connection& connection);
  long pause_ms() const;

 private:
  void look(const Connection& connection);
  void check(const SmapsArea& area) const;

  Fd statm_;
  /// What was last given to fard, until it has been checked.
  decltype(Findings::ranges) posted_{};
  std::size_t posted_count_ = 0;
  std::size_t areas_ = 0;
  Pages adopted_later_;

  std::int64_t unknown_ = 0;
  std::optional<std::int64_t> unknown_at_look_;
  bool differed_ = false;
  std::int64_t changed_ms_ = 0;
  std::int64_t sampled_ms_ = 0;
  std::int64_t next_look_ms_ = 0;
  /// Of the last finding, and how long after it to look once more.
  std::int64_t found_ms_ = 0;
  std::int64_t recheck_ms_ = 0;
};

}  // namespace far::shim
