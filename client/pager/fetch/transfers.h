#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "base/mapping.h"
#include "client/pager/layout/process.h"

namespace far {

/// Adjacent pages of one chunk on their way into a process, and the buffer that they pass through.
struct Transfer {
  enum class State : std::uint8_t {
    free,
    fetching,
    /// Kept back, so that the program's first use of it shows.
    held,
    /// In one of its process's queues, or in a task.
    arrived,
    /// A mover is putting it in.
    copying,
  };

  Section& home() const { return process->job.sections[section]; }

  /// Null once it is cancelled while the store or a mover still has it.
  Process* process = nullptr;
  /// What is still to be installed, and how much came before it.
  PageRange range;
  Pages done;
  std::byte* buffer = nullptr;
  /// Its user's count of such buffers, if one is kept.
  std::uint32_t* tally = nullptr;
  State state = State::free;
  std::uint8_t section = 0;
  bool prefetched = false;
  bool marker = false;
  /// It goes in without waking its waiter, for a run.
  bool holds_waiter = false;
  /// The program has used it and gone on, before the pager heard that it was in.
  bool passed = false;
  /// No page has a slot, so the buffer is unused.
  bool zeros = false;
  /// The page has no good copy, and is to be poisoned.
  bool lost = false;
  /// The one that has had its pages in hand, and so had best put them in.
  Mover mover = Mover::none;
  Ghost ghost = Ghost::none;
  Pages fetched;
  Instant held_since;

  std::uint32_t waiters = 0;
  /// Those that came before the node's answer.
  std::uint32_t remote_waiters = 0;
  /// The sum of the times at which they began to wait.
  Duration waiting_since{};
  PageNumber first_waited;
};

/// A fixed stock of transfers, with buffers of three sizes in one mapping.
class Transfers {
 public:
  Transfers();

  Transfer& operator[](TransferId id) { return transfers_[id]; }
  std::span<const Transfer> all() const { return transfers_; }
  std::size_t in_use() const {
    std::size_t used = transfers_.size();
    for (const Stock& stock : stocks_) used -= stock.free.size();
    return used;
  }
  std::span<std::byte> memory() const { return memory_.bytes(); }

  /// Part of each size is kept for demand, so that prefetches cannot hold up a miss. The job of a
  /// user with limits gets at most three quarters of what the others have left.
  std::optional<TransferId> take(Pages size, Urgency urgency, const Job* job = nullptr);
  /// Whether a program's hint may take one, and still leave some for other jobs' prefetches.
  bool has_plenty(Pages size) const {
    const Stock& stock = stocks_[stock_for(size)];
    return stock.free.size() > stock.count / 3;
  }
  void give_back(TransferId id);
  /// The longest-held transfer whose buffer would serve for `size`.
  std::optional<TransferId> oldest_held(Pages size) const;

 private:
  struct Stock {
    Pages size;
    TransferId count = 0;
    TransferId first = 0;
    /// The latest first, as its buffer is still in the cache.
    std::vector<TransferId> free;
    std::map<std::uint32_t, std::uint32_t> held_by_user;
  };

  std::size_t stock_for(Pages size) const;

  std::array<Stock, 3> stocks_;
  std::vector<Transfer> transfers_;
  Mapping memory_;
};

}  // namespace far
