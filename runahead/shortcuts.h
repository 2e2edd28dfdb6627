#pragma once

#include <vector>

#include "runahead/machine/state.h"

namespace far::runahead {

/// The calls that a walk may skip. Most of what an engine does for each row, such as summing or
/// formatting it, has no bearing on the next row's misses. Which calls those are is found by trial.
class Shortcuts {
 public:
  /// One call, at one depth of the stack.
  struct Call {
    enum class Verdict : std::uint8_t { untried, needed, skipped };

    std::uint64_t key = 0;
    Verdict verdict = Verdict::untried;
    /// Trials that it has failed. It gets another after 2 to this power lessons.
    std::uint8_t failures = 0;
    /// In the latest walk that made it.
    std::uint32_t walk = 0;
    std::uint32_t returns = 0;
    std::uint64_t steps = 0;
    /// Rises with each miss inside it, and falls slowly with each return.
    std::uint32_t risk = 0;
    /// What it has returned, if that has always been the same.
    Value result;
  };

  void start_walk(bool skips);
  /// The return address has just been pushed. Returns the call if it is to be skipped.
  const Call* on_call(std::uint64_t return_address, const State& state, std::uint64_t step);
  void on_return(const State& state, std::uint64_t step);
  void on_miss();

  /// The untried call that seldom misses on which the latest walk spent most, if that was at least
  /// `least_steps`.
  Call* costliest(std::uint64_t least_steps);
  bool has_any() const;
  /// Makes those untried whose turn it is.
  void begin_lesson();
  void forget();

 private:
  struct Frame {
    Call* call = nullptr;
    std::uint64_t stack = 0;
    std::uint64_t step = 0;
  };

  std::array<Call, 4096> calls_{};
  std::vector<Frame> frames_;
  std::uint32_t walk_ = 0;
  std::uint32_t lessons_ = 0;
  bool skips_ = true;
};

}  // namespace far::runahead
