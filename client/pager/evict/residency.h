#pragma once

#include <deque>
#include <variant>

#include "client/pager/layout/process.h"

namespace far {

/// Local pages of one chunk that are evicted together: those in `range()` whose entries name it.
struct Line {
  enum class State : std::uint8_t {
    free,
    cached,
    /// By the program's hints: never chosen, or chosen first. Its share lists it, not its cache.
    kept_local,
    cold,
    /// In its process's queue of victims, or in a task, and still counted against the budget.
    leaving,
    /// The same, but not counted: it is surplus already, or its process does not answer.
    surplus,
    // Stuck, and not counted either.
    pinned,
    locked,
    read_only,
    undecidable,
    unplaced,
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

/// Which pages are local, what they count against, and which leave next. All of this is belief: a
/// mistake here costs time, and never a byte.
class Residency {
 public:
  explicit Residency(const Instant& now) : now_(now) {}

  const Line& operator[](LineId line) const { return lines_[line]; }
  std::size_t lines_in_use() const { return lines_.size() - free_.size(); }

  /// What one process has.
  struct Tally {
    std::size_t lines = 0;
    Pages pinned;
    Pages locked;
    Pages read_only;
    Pages unplaced;
  };
  static const Tally& tally_of(const Process& process) { return process.state<State>().tally; }

  /// Records that the pages of `range`, which lies in one chunk, have arrived.
  void add(Process& process, PageRange range, std::uint8_t section, Arrival arrival);
  /// Records pages that were found present. Those beyond the budget are the first to leave.
  void adopt(Process& process, PageRange range);
  /// Records that a local page is no longer there.
  void remove(Process& process, PageEntry& entry);
  /// Forgets all that is believed of `range`, none of which may be on its way in.
  void clear(Process& process, PageRange range);
  /// A stream has gone past these pages.
  void on_passed(Process& process, PageRange range, std::uint8_t section);
  /// The program has gone through this chunk. What is local of it may become one line.
  void on_finished(Process& process, PageRange chunk, std::uint8_t section);
  /// Gives each section with sets as many as its share's limit now calls for.
  void reshape(Job& job);
  /// Moves the pages of `part`, which lies in one chunk, from a state in `from` to `to`: kept_local
  /// (as far as its limit allows), cold, leaving or cached. None may be in a posted task.
  void regroup(Process& process, const Region& part, std::initializer_list<Line::State> from,
               Line::State to);
  /// The same for whatever the regions of `range` say is to be kept local.
  void keep_marked(Process& process, PageRange range);

  // victims.cpp has the rest.
  /// The evictor may take a core that a miss needs, so small batches keep a lone miss short. Large
  /// ones cost less in all, and wait less often for a core on a busy host.
  enum class Batches : bool { small, large };
  /// Queues enough victims to keep room ahead of need. Returns when more lines are due to leave.
  Instant choose_victims(Job& job, Batches batches);
  static bool has_victims(const Process& process) {
    return !process.state<State>().victims.empty();
  }
  /// The next victim, unless it has more than `most` pages. Give it back with return_victim().
  std::optional<LineId> take_victim(Process& process, Pages most);
  void note_refusal(LineId line, shim::Outcome outcome);
  /// Frees it if it has left, sets it aside if it is stuck, and otherwise has it go first next
  /// time.
  void return_victim(LineId line);
  /// Instead of that: it is stuck, for want of a slot.
  void set_unplaced(LineId line) { set_stuck(line, Line::State::unplaced); }
  /// Makes another victim of some of its pages.
  LineId split(LineId victim, PageRange run);
  /// Stops counting its victims, and those in its task, against the budget.
  void write_off(Process& process, std::span<const LineId> in_task);
  void retry_stuck(Process& process);
  /// Frees the queued lines of a process that has no pages left.
  void forget(Process& process);

 private:
  struct State {
    Tally tally;
    std::deque<LineId> victims;
    /// Lines that could not move, to be tried again now and then.
    std::deque<LineId> stuck;
    Instant next_retry;
  };

  LineId make_line(Process& process, PageRange range, std::uint8_t section);
  static Pages* counter_of(const Line& line);
  static LineQueue* list_of(const Line& line);
  static void count(const Line& line, Pages pages, bool adding);
  void set_state(LineId line, Line::State state);
  /// Frees a line that has been taken off its queue, if it has no pages left.
  bool free_if_empty(LineId line);
  void queue(Victim victim, bool is_counted = true);
  void set_stuck(LineId line, Line::State cause);
  static Section* least_deserving(Job& job, const Share& share);
  void make_room(Job& job, Share& share, Batches batches);

  const Instant& now_;
  std::deque<Line> lines_;
  std::vector<LineId> free_;
  /// Links the shares' lists.
  LineTable<std::monostate> listed_;
};

}  // namespace far
