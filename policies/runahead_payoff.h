#pragma once

#include <cstdint>
#include <unordered_map>

#include "base/clock.h"

namespace far {

/// Decides, for each instruction of one process, whether to run ahead when it misses, and how far.
/// A run gains the misses that it spares, and loses the time for which its thread is held.
class RunaheadPayoff {
 public:
  struct Plan {
    /// How many pages to ask for. Zero for no run.
    std::uint32_t depth = 0;
    /// Leave one of them out, to see whether the program misses it. Hits cannot be seen.
    bool tests = false;
  };

  /// Call for each miss while no run is under way, with the wait of the miss before.
  void note_wait(Duration wait);
  /// How long a thread loses by one plain miss.
  Duration miss() const { return wait_ + kFaultTime; }

  /// Call first. Finding the instruction adds a tenth to a miss, so that is not even done for a
  /// while once many misses in a row have had no run.
  bool sits_out_miss();
  /// `room` is the most that the budget lets a run ask for.
  Plan on_miss(std::uint64_t instruction, std::uint64_t room);
  void on_run(std::uint64_t instruction, std::uint64_t pages, Duration held);
  void on_test(std::uint64_t instruction, bool was_needed);

 private:
  /// The part of a miss that passes in the kernel, where the worker does not see it.
  static constexpr Duration kFaultTime = std::chrono::microseconds(8);
  static constexpr std::uint32_t kLeastDepth = 32;
  static constexpr Duration kFirstCredit = std::chrono::milliseconds(1);

  struct Site {
    std::uint32_t depth = kLeastDepth;
    /// The share of its pages that the program goes on to need.
    float accuracy = 1;
    std::uint32_t runs = 0;
    std::uint32_t tests = 0;
    /// What it has gained lately. With none left, it sits out some misses after each loss.
    Duration credit = kFirstCredit;
    std::uint32_t losses = 0;
    std::uint64_t pause = 0;
  };

  void earn_allowance();

  std::unordered_map<std::uint64_t, Site> sites_;
  Duration wait_ = std::chrono::microseconds(20);
  std::uint32_t misses_since_run_ = 0;
  /// Since a wait was last taken into account.
  std::uint32_t blind_runs_ = 0;
  std::uint32_t refusals_ = 0;
  /// A rest would stop the sites that pay too, so their gains put it off by so many refusals.
  std::uint64_t paid_refusals_ = 0;
  std::uint64_t rest_ = 0;
  /// What all sites together may still lose, however many there are.
  Duration allowance_ = 4 * kFirstCredit;
  Duration earned_{};
};

}  // namespace far
