#pragma once

#include <deque>
#include <variant>
#include <vector>

#include "client/pager/process.h"

namespace far {

/// Local pages of one chunk that are evicted together: those in `range()` whose entries name it.
struct Line {
  enum class State : std::uint8_t {
    free,
    cached,
    /// By the program's hints: never chosen, or chosen first. Its share lists it, not its cache.
    kept,
    cold,
    /// In its process's queue of victims, or in a task, and still counted against the budget.
    leaving,
    /// The same, but not counted: it is surplus already, or its process does not answer.
    surplus,
    // Stuck, and not counted either.
    pinned,
    locked,
    read_only,
  };

  PageRange range() const { return PageRange::of(first, Pages{span}); }

  Process* process = nullptr;
  PageNumber first;
  // Packed, since there can be a line for every local page.
  Ghost ghost : 28 = Ghost::none;
  State state : 4 = State::free;
  std::uint16_t span : 10 = 0;
  std::uint8_t section : 6 = 0;
  std::uint16_t pages : 10 = 0;
  /// It was busy once, and the evictor has since tried to unshare it.
  bool unshared : 1 = false;
  /// It was prefetched, and its stream has yet to pass it.
  bool ahead : 1 = false;
  /// Why some page of it did not move in the task being committed.
  shim::Outcome refusal : 4 = shim::Outcome::untried;
};
static_assert(sizeof(Line) == 24 && kChunkPages.count < 1U << 10U &&
              shim::kMostSections <= 1U << 6U);

/// Which pages are local, what they count against, and which leave next.
class Residency {
 public:
  Line& operator[](LineId line) { return lines_[line]; }
  std::size_t lines_in_use() const { return lines_.size() - free_.size(); }

  /// Records that the pages of `range`, which lies in one chunk, have arrived.
  void add(Process& process, PageRange range, std::uint8_t section, Arrival arrival, Instant now);
  /// Records pages that were found present. Those beyond the budget are the first to leave.
  void adopt(Process& process, PageRange range, Instant now);
  /// Records that a local page is no longer there.
  void remove(Process& process, PageEntry& entry);

  /// Queues enough victims, with their processes, to keep room ahead of need. Returns whether a
  /// cache still holds lines that are due to leave shortly.
  bool choose_victims(Job& job, Instant now, std::vector<Process*>& chosen);
  /// Gives a section with sets as many as its share's limit now calls for.
  void reshape(Section& section, Instant now);
  void set_state(LineId line, Line::State state);
  /// Frees a line that has been taken off its queue, if it has no pages left.
  bool free_if_empty(LineId line);

  // Each of these acts on the local pages of `part`, which lies in one chunk.
  /// Keeps as many as the share's limit on pins allows. None may be in a posted task.
  void keep(Process& process, const Region& part);
  void mark_cold(Process& process, const Region& part);
  void evict(Process& process, const Region& part, std::vector<Process*>& chosen);
  /// Gives those in the state `from` back to the replacement. None may be in a posted task.
  void restore(Process& process, const Region& part, Line::State from, Instant now);

 private:
  template <typename Wanted, typename Visit>
  void for_each_local_run(Process& process, PageRange range, Wanted wanted, Visit visit);
  /// Takes local pages out of their lines, and makes them one that has no state yet.
  LineId regroup(Process& process, PageRange run, std::uint8_t section);
  static LineQueue* list_of(const Line& line);
  void keep_pinned(Process& process, PageRange range);
  /// Lets go of the pins that a smaller budget has no room for.
  void shed_pins(const Job& job, Share& share);

  LineId make_line(Process& process, PageRange range, std::uint8_t section);
  static Pages* counter_of(const Line& line);
  static void count(const Line& line, Pages pages, bool adding);
  void queue(Victim victim, std::vector<Process*>& chosen);
  void make_room(Job& job, Share& share, std::vector<Process*>& chosen);

  std::deque<Line> lines_;
  std::vector<LineId> free_;
  /// Links the shares' lists.
  LineTable<std::monostate> listed_;
};

}  // namespace far
