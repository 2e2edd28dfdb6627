#pragma once

#include <array>
#include <vector>

#include "base/clock.h"
#include "client/store/page_store.h"
#include "policies/fairness.h"

namespace far {

/// Decides which of a worker's jobs may start a transfer, while more than one is busy.
///
/// A transfer cannot be interrupted, and a job that misses one page at a time has nothing queued
/// between its misses, so ordering a queue would not protect it. Instead a busy job's turns are
/// kept for it: jobs of lower priority get credit in real time, at their share. Jobs of the highest
/// priority that is busy wait only for room among the fetches in flight.
class Scheduler {
 public:
  /// One job's standing. Credit and costs are in microseconds of a worker's time.
  class Seat {
   public:
    explicit Seat(Priority priority) : own_priority_(priority), priority_(priority) {}
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;

   private:
    friend class Scheduler;

    struct Ticket : FairQueue::Client {
      explicit Ticket(Seat& its_seat) : seat(its_seat) {}
      Seat& seat;
    };

    std::uint64_t shortfall() const { return wanted_ - std::min(wanted_, credit_); }

    Priority own_priority_;
    /// The lowest, while no node answers it: turns that were kept for it then would be wasted.
    Priority priority_;
    Ticket paced_{*this};
    Ticket queued_{*this};
    bool busy_ = false;
    Instant last_active_;
    std::size_t fetches_ = 0;
    /// When one of them last ended, or the first began.
    Instant last_answer_;
    std::uint64_t credit_ = 0;
    /// What was turned away since the last deal().
    std::uint64_t wanted_ = 0;
  };

  /// An estimate, from loopback TCP.
  static constexpr std::uint64_t cost_of(Pages size) { return 10 + 2 * size.count; }

  /// If not `enabled`, it lets everything start.
  explicit Scheduler(bool enabled) : enabled_(enabled) {}

  void note_busy(Seat& seat, Instant now) {
    seat.last_active_ = now;
    if (!seat.busy_ && enabled_) join(seat);
  }
  /// Whoever is turned away must ask again in every round.
  bool may_start(Seat& seat, Pages size, Instant now) {
    note_busy(seat, now);
    return busy_.size() < 2 || contend(seat, cost_of(size));
  }
  /// Lets the next transfer of this size start, whoever's turn it is.
  static void excuse(Seat& seat, Pages size) { seat.credit_ += cost_of(size); }
  void on_start(Seat& seat, Pages size);
  void on_fetch(Seat& seat, std::uint32_t tag, Pages size);
  void on_fetched(std::uint32_t tag, Instant now);
  void leave(Seat& seat);

  /// Ends a round. Returns when the next is due for the sake of those who wait.
  Instant deal(Instant now) { return busy_.size() < 2 ? Instant::max() : deal_turns(now); }

 private:
  struct Fetch {
    Seat* seat = nullptr;
    std::uint64_t cost = 0;
  };

  static constexpr std::uint64_t kQuantum = 50;

  void join(Seat& seat);
  bool contend(Seat& seat, std::uint64_t cost);
  std::uint64_t room_in_flight() const;
  Instant deal_turns(Instant now);
  bool retire_quiet(Instant now);
  bool deal_room();
  Instant deal_time(Instant now);

  bool enabled_;
  std::vector<Seat*> busy_;
  Priority highest_;
  /// Some job of that priority waits for room.
  bool crowded_ = false;
  FairQueue paced_{kQuantum};
  FairQueue queued_{kQuantum};
  /// Time has been dealt up to here.
  Instant dealt_until_;
  Instant epoch_end_;
  std::array<Fetch, PageStore::kMostFetches> fetches_{};
  std::size_t fetch_count_ = 0;
  std::uint64_t fetch_cost_ = 0;
};

}  // namespace far
