#pragma once

#include <atomic>
#include <cstdint>

namespace far::shim {

/// Keeps the evictor's moves apart from fard's reads of the userfaultfd. The kernel refuses a move
/// while an event is unread, but not afterwards, when its address may belong to another mapping. So
/// a read that brings an event cancels the rest of the task. fard goes first, and hardly waits.
class MoveLock {
 public:
  enum class Answer : std::uint8_t { move, wait, give_up };

  // The evictor's calls.
  Answer begin_move() {
    std::uint32_t bits = 0;
    if (bits_.compare_exchange_strong(bits, kMoving)) return Answer::move;
    return bits == kReading ? Answer::wait : Answer::give_up;
  }
  /// Returns whether fard was turned away meanwhile, and must be nudged.
  [[nodiscard]] bool end_move() { return (bits_.fetch_and(~kMoving) & kReading) != 0; }

  // fard's calls.
  /// Returns false during a move. No other starts until end_read().
  [[nodiscard]] bool begin_read(bool is_patient) {
    // A move on another core is over sooner than fard could come back.
    const int most_looks = is_patient ? 4096 : 0;
    std::uint32_t bits = bits_.fetch_or(kReading);
    for (int look = 0; (bits & kMoving) != 0 && look < most_looks; ++look) bits = bits_;
    return (bits & kMoving) == 0;
  }
  void end_read(bool found_event) { bits_ = found_event ? kCancelled : 0; }
  /// For a new task.
  void reset() { bits_ = 0; }

 private:
  static constexpr std::uint32_t kMoving = 1;
  static constexpr std::uint32_t kReading = 2;
  static constexpr std::uint32_t kCancelled = 4;

  std::atomic<std::uint32_t> bits_;
};

}  // namespace far::shim
