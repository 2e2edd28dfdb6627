#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "client/pager/jobs/counters.h"
#include "proto/samples.h"
#include "proto/shim_profile.h"

namespace far {

/// Shows when a job uses its pages, for `far size`. The kernel shows no accessed bits, so a few
/// hundred pairs of pages are sent away in turn, and their faults are logged.
///
/// Each aligned block of 2^level pages has one pair, and the level rises as the heap grows. Turns
/// are paced to cost a small share of the job's time. That share falls as the sampling grows old,
/// so the log grows only with the logarithm of its length.
class PageSampler {
 public:
  struct Place {
    std::uint32_t process = 0;
    PageNumber page;

    auto operator<=>(const Place&) const = default;
  };

  explicit PageSampler(Instant now) : start_(now), next_turn_(now) { log_level(now); }

  /// The pages of `range` that would be sampled if they held data.
  std::vector<PageNumber> chosen_in(std::uint32_t process, PageRange range) const;
  void on_filled(std::uint32_t process, PageRange range, Instant now);
  void on_event(std::uint32_t process, shim::TraceEvent::Kind kind, PageRange range,
                std::uint64_t value, Instant now);
  void on_fault(Place place, std::uint32_t thread);

  /// A copy spares a sample's fault the trip to a node. It may be out of date, so check it.
  void keep_copy(Place place, const std::byte* content);
  const std::byte* copy_of(Place place);

  Instant next_turn() const { return next_turn_; }
  /// Takes the turns that are due, and returns the pages that are to leave.
  std::vector<Place> take_turns(Instant now);

  /// For how long at least one thread has waited for a node, for any page.
  Duration waited() const { return waits_.waited; }
  std::size_t unread() const { return log_.size(); }
  std::vector<Sample> take_log() { return std::exchange(log_, {}); }

 private:
  enum class State : std::uint8_t { empty, local, asked_to_leave, away };
  struct Page {
    State state = State::empty;
    /// Set until the log tells of it.
    std::optional<Instant> born;
    std::uint32_t thread = 0;
    bool left_for_turn = false;
    std::vector<std::byte> copy;
  };
  struct Pair {
    std::uint32_t number = 0;
    std::uint8_t level = 0;
    /// In rounds.
    double turn = 0;
    std::array<Page, 2> pages;
  };

  /// Calls `visit(Pair&, Page&)` for those of `range` that are not empty.
  template <typename Visit>
  void for_each_page(std::uint32_t process, PageRange range, Visit visit);
  void on_left(std::uint32_t process, PageRange range, bool has_changed, Instant now);
  void on_arrived(std::uint32_t process, PageRange range, Sample::Kind kind, Duration wait,
                  Instant now);
  void on_cleared(std::uint32_t process, PageRange range, Instant now);
  void on_moved(std::uint32_t process, PageRange source, PageNumber target, Instant now);
  void thin(Instant now);
  double next_turn_of(Place place) const;
  double age(Instant now) const { return std::chrono::duration<double>(now - start_).count(); }
  Sample& log(Pair& pair, Page& page, Sample::Kind kind, Instant now);
  void announce(Pair& pair, Page& page);
  void log_level(Instant now);

  /// By the lower page.
  std::map<Place, Pair> pairs_;
  std::uint32_t pairs_ever_ = 0;
  std::uint8_t level_ = 5;
  double round_ = 0;
  Instant start_;
  Instant next_turn_;
  /// For a page that left for its turn.
  Duration usual_wait_ = std::chrono::microseconds(10);
  Symptoms waits_;
  std::vector<Sample> log_;
  std::uint64_t births_logged_ = 0;
};

}  // namespace far
