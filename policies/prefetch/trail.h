#pragma once

#include "policies/prefetch/prefetchers.h"

namespace far {

/// Remembers which chunks a program went right through, and in which order. When the program enters
/// one again, that comes whole, and so do those that followed it, however they are then read.
///
/// A loop enters a chunk at the same page each time, and a random read does not. So entries at
/// other pages use up its trust, and it stops. Lines are pages here, and accesses have `chunks`.
class Trail {
 public:
  bool recognizes(const Access& miss, Pages room) const;
  /// Whether this access enters a chunk that it asked for or recognized.
  bool expects(const Access& access) const;
  PrefetchPlan follow(Access access, Pages room);
  /// Learns from an access that it did not expect, and from what streams plan for that.
  void watch(const Access& access, Pages room, PrefetchPlan& plan);

 private:
  struct Visit {
    std::int64_t page = 0;
    std::uint32_t thread = 0;
    /// How many adjacent chunks led here.
    std::int32_t run = 0;
    /// How many chunks that thread has entered since.
    std::int32_t later = 0;
    /// The chunk may still be in use.
    bool is_open = false;
  };
  struct Walker {
    /// Where it entered its last whole chunk.
    std::int64_t entry = 0;
    std::int32_t run = 0;
    /// The chunk of its latest misses, and how many fell there in a row.
    std::int64_t missed = 0;
    std::int32_t streak = 0;
  };

  /// Threads take turns, so each has that much longer to go through a chunk, and to reach the next.
  std::uint32_t longest_visit() const;
  std::uint32_t longest_asked() const;
  bool is_asked(const ChunkNote* note) const;
  bool is_crowding(const Access& miss) const;
  bool goes_on(Chunks& chunks, std::int64_t page) const;
  std::optional<Visit> stepped_from(const Access& access) const;
  std::int64_t link(Chunks& chunks, std::int64_t from, std::int64_t to, bool replaces) const;
  void enter(Chunks& chunks, const Visit& visit, Pages room, PrefetchPlan& plan);
  std::int64_t count_asked(Chunks& chunks) const;
  void ask_ahead(const Access& access, std::int64_t depth, std::int64_t guesses,
                 PrefetchPlan& plan);
  void note_ask(std::int64_t chunk, ChunkNote& note, ChunkNote::Asked how);
  void give_up_stale(Chunks& chunks, PrefetchPlan& plan);
  void watch_miss(const Access& miss, Pages room, PrefetchPlan& plan);
  bool is_newly_used(const ChunkNote* note) const;
  bool count_use(const Access& access, std::int64_t page, std::int64_t pages);

  PerThread<Walker> walkers_;
  /// Rings of the latest chunks that were entered, and that were asked for. Empty until used.
  std::vector<Visit> visits_;
  std::vector<std::int64_t> asked_;
  std::uint32_t entered_ = 0;
  std::uint32_t asks_ = 0;
  std::uint32_t asks_settled_ = 0;
  /// Its time: about how many far pages the process has used.
  std::uint32_t now_ = 0;
  /// What used to follow a run of chunks that has turned out longer.
  std::int64_t after_run_ = 0;
  int trust_ = 0;
  /// Misses since a chunk was last used whole.
  std::uint64_t strays_ = 0;
  /// How many threads made the latest visits.
  std::uint32_t threads_ = 1;
  /// How many arrays a thread has lately read at once.
  int side_by_side_ = 1;
  /// Chunks stay open for so many more entries, since the program has been coming back to them.
  int lag_ = 0;
};

}  // namespace far
