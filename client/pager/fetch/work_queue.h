#pragma once

#include "client/pager/fetch/fetcher.h"

namespace far {

/// All that is to be done with a process's pages while no thread waits for them, most urgent first.
/// It is done within the budget, a few microseconds' worth at a time. A restart forgets it.
class WorkQueue {
 public:
  /// In order of urgency. Items of one action keep their order, and one that has to wait holds up
  /// only those.
  enum class Action : std::uint8_t {
    /// Fetches what a stream or a phase is about to need.
    prefetch,
    /// Gives zeros to whole chunks that are still unused.
    fill,
    /// Fetches every page, and frees its slot.
    recall,
    /// Keeps local what the regions say, and lets go of the rest.
    follow_keeps,
    /// Evicts pages though there is room, or puts them first for when room is needed. These two
    /// stay in order with each other.
    evict,
    mark_cold,
    /// The queue's own: fetches what is to be kept local, and what was on its way out when asked
    /// for.
    fetch_kept,
    refetch,
    /// Fetches as room allows, and stops at half of what the share can replace.
    fetch,
  };

  WorkQueue(Fetcher& fetcher, Residency& residency, const SlotBudget& slots, const Instant& now)
      : fetcher_(fetcher), residency_(residency), slots_(slots), now_(now) {}

  /// Any range will do: what is not heap is skipped, and a flood loses its newest items rather than
  /// take memory.
  static void add(Process& process, Action action, PageRange range);
  /// `range` lies in one chunk of that section. A miss inside it brings all of it.
  static void prefetch(Process& process, PageRange range, std::uint8_t section,
                       bool marker = false);
  static std::optional<PageRange> prefetch_around(const Process& process, PageNumber page);
  static void cancel(Process& process, Action action, PageRange range = kUserSpace);
  /// Has it look at every region that is kept local again, as after a remap.
  static void review_keeps(Process& process);

  static std::size_t size(const Process& process, Action action);
  static bool has_work(const Process& process);
  /// Returns when the next round is due.
  Instant advance(Process& process);

 private:
  struct Item;
  struct State;
  enum class Verdict : std::uint8_t { start, wait, skip, stop };

  static void push(Process& process, Action rank, const Item& item);
  void follow_keep_limit(Process& process) const;
  /// `part` lies in one region and one chunk. These return false if the item has to wait.
  bool step(Process& process, Item& item, const Region& part);
  bool fill(Process& process, const Region& part);
  bool send_away(Process& process, const Item& item, const Region& part);
  bool fetch_hinted(Process& process, Item& item, const Region& part);
  bool fetch_runs(Process& process, Item& item, PageRange range, std::uint8_t section);
  Verdict judge_prefetch(const Process& process, const Share& share, Pages size) const;
  Verdict judge_hinted(Process& process, const Item& item, Share& share, Pages size) const;

  Fetcher& fetcher_;
  Residency& residency_;
  const SlotBudget& slots_;
  const Instant& now_;
  /// In this round, in page entries looked at.
  std::int64_t work_left_ = 0;
};

}  // namespace far
