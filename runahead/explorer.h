#pragma once

#include <functional>

#include "proto/runahead.h"
#include "runahead/habits.h"
#include "runahead/machine/last_values.h"
#include "runahead/walker.h"

namespace far::runahead {

/// Follows a program's threads ahead of where they wait, and names the pages that they will miss.
///
/// A run's first pass goes as far as it may, and guesses its way past each missing page. It leaves
/// a bookmark at each load of one. A later pass goes on from those for a short way, with no guess,
/// and so finds the next link of each chain.
class Explorer {
 public:
  using Listener = std::function<void(const Miss&)>;

  explicit Explorer(PageSource& source) : source_(source) {}

  /// Ends at the request's limits, or where nothing more can be foreseen.
  Ending run(const Request& request, const Listener& listener);
  /// Call it once a run is answered. Now and then it goes over the start of the last run again, on
  /// the same copy of memory, to find the calls without which it names the same pages.
  void learn_shortcuts();
  void doubt_code() { code_.doubt(); }
  /// Where the last pass ended.
  const State& state() const { return state_; }

 private:
  using Entry = CodeCache::Entry;

  struct Bookmark {
    Miss miss;
    Entry* entry = nullptr;
    std::size_t place = 0;
    std::uint64_t step = 0;
    Snapshot snapshot;
  };
  struct Pass {
    const Listener& listener;
    /// Null in a trial, which leaves none and changes no habit.
    std::vector<Bookmark>* bookmarks = nullptr;
    std::uint32_t most_pages = 0;
    std::uint64_t most_cost = 0;
    /// What one page is worth, and the cost by which the next must be found.
    std::uint64_t page_worth = 0;
    std::uint64_t due = 0;
    std::uint32_t named = 0;
    bool was_dry = false;
    bool has_met_scan = false;
  };

  std::uint64_t cost() const;
  Pass start_pass(const Request& request, const Listener& listener) const;
  bool may_go_on(const Pass& pass) const;
  Value find_thread_pointer(std::uint64_t robust_list);
  void walk_ahead(Pass& pass, const Registers& registers);
  /// Walks until the next miss, or for some steps. Returns null at a dead end.
  Entry* walk_a_little(Pass& pass, Entry* entry);
  void walk_on(Pass& pass, const Bookmark& bookmark);
  /// Names the memory's misses. Returns whether any was worth it.
  bool name_misses(Pass& pass);
  void name(Pass& pass, const Miss& miss);
  void leave_bookmark(Pass& pass, const Miss& miss, Entry& entry, std::size_t place);
  /// The first pages that the last run's first pass would name.
  std::vector<PageNumber> try_walk(bool skips);

  PageSource& source_;
  Memory memory_{source_};
  CodeCache code_{memory_};
  State state_;
  Shortcuts shortcuts_;
  Walker walker_{code_, state_, memory_, shortcuts_};
  LastValues last_values_;
  Habits habits_;
  std::uint64_t steps_ = 0;
  /// Of the latest runs, by their numbers.
  std::array<std::vector<Bookmark>, kMostRuns> bookmarks_;
  std::vector<Bookmark> used_bookmarks_;
  /// The run that `memory_` is a copy for, and its first request if that is worth learning from.
  std::uint32_t last_run_ = 0;
  std::optional<Request> lesson_;
  std::uint32_t runs_between_lessons_ = 0;
  std::uint32_t runs_since_lesson_ = 0;
  std::uint32_t doubts_ = 0;
};

}  // namespace far::runahead
