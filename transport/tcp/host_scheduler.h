#pragma once

#include "policies/fairness.h"
#include "transport/queue.h"
#include "transport/server.h"

namespace far::transport::tcp {

/// A connection, as the scheduler sees it.
class TurnTaker {
 public:
  virtual ~TurnTaker() = default;
  /// Starts its next calls, and returns about how much they will move.
  virtual Bytes take_turn() = 0;
};

/// Shares the serving thread among hosts. While several are active, a connection moves bytes only
/// in its host's turn, one short call at a time. A host that is alone never waits.
///
/// A host would take a node that served it too slowly for dead. So a connection that has waited
/// long goes first whatever its priority, but in no more than every other turn.
class HostScheduler {
 public:
  struct Host : FairQueue::Client {
    std::size_t sessions = 0;
    /// Moved since its last turn, and not yet charged: only afterwards is a call's length known.
    Bytes owed;
    Queue<TurnTaker*> urgent;
    Queue<TurnTaker*> bulk;
    bool bulk_is_next = false;
  };

  bool contended() const { return quiet_epochs_ < kEpochsOfContention; }
  void set_priority(Host& host, Priority priority) { queue_.set_priority(host, priority); }
  /// A request has come.
  void note(Host& host, Bytes size) {
    if (&host != last_asker_ && std::exchange(last_asker_, &host) != nullptr) quiet_epochs_ = 0;
    if (contended()) queue_.ask(host, size.count);
  }
  /// A later serve() calls the connection's take_turn(), once.
  void wait(Host& host, TurnTaker& connection, bool urgent);
  /// For a connection that ends while it waits.
  void leave(Host& host, const TurnTaker& connection);
  /// The host has no connections left.
  void forget(const Host& host);

  /// Gives out as many turns as one short call takes time. Returns whether it gave any.
  bool serve(Instant now) {
    now_ = now;
    return (contended() || !queue_.empty()) && serve_waiting();
  }

 private:
  static constexpr Duration kEpoch = std::chrono::milliseconds(100);
  static constexpr unsigned kEpochsOfContention = 2;
  /// What a call costs beyond its bytes.
  static constexpr Bytes kCallCost = kib(8);
  static constexpr Bytes kQuantum = kib(128);
  /// The largest request takes 16 turns, and its host is alarmed after 250 ms.
  static constexpr Duration kLongWait = std::chrono::milliseconds(10);

  struct Waiter {
    Host* host = nullptr;
    TurnTaker* connection = nullptr;
    Instant since;
  };

  bool serve_waiting();
  Bytes give_turn(Host& host, TurnTaker& connection);

  FairQueue queue_{kQuantum.count};
  /// In order of arrival.
  Queue<Waiter> waiters_;
  bool last_was_overdue_ = false;
  Instant now_;
  const Host* last_asker_ = nullptr;
  unsigned quiet_epochs_ = kEpochsOfContention;
  Instant epoch_end_;
};

}  // namespace far::transport::tcp
