#pragma once

#include "client/pager/layout/address_space.h"
#include "client/pager/tables/records.h"

namespace far {

inline constexpr Instant kNever = Instant::max();

/// Says when one process's events may be read, and when its pages may go in or out.
///
/// The kernel refuses to copy or move a page while an event is unread, but not once it has been
/// read. So nothing is read during a mover's copy or the evictor's move, and no page moves between
/// the reading of an event and the moment that the tables show it.
class EventFence {
 public:
  /// The kernel does not say when the thread behind an event has run, so that must be polled.
  static constexpr Duration kRetry = std::chrono::microseconds(30);

  EventFence(const std::unique_ptr<AddressSpace>& space, const ProcessRecord& record)
      : space_(space), record_(record) {}

  /// Returns whether the userfaultfd may be read now. If so, end_read() must follow.
  bool begin_read() {
    if (has_copies()) return false;
    // An evictor that was stopped in a move must not slow every round.
    was_turned_away_ = has_task() && !move_lock().begin_read(!was_turned_away_);
    if (!was_turned_away_) show_lines_current(false);
    return !was_turned_away_;
  }
  void end_read(bool found_event) {
    if (!found_event) show_lines_current(may_serve());
    if (has_task()) move_lock().end_read(found_event);
  }
  void show_lines_current(bool are_current) const {
    shim::Channel* channel = space_->channel();
    if (channel != nullptr && record_.line_area_size != Bytes{} &&
        channel->lines_are_current != (are_current ? 1U : 0U)) {
      channel->lines_are_current = are_current ? 1 : 0;
    }
  }
  /// The tables show every event that was read, and the order of none is in question.
  bool is_current() const {
    return space_ && !has_ended_ && !is_behind() && record_.changes.empty();
  }
  /// Faults and hints are acted on only when the tables can be trusted, and a new child's cannot.
  bool may_serve() const { return is_current() && !record_.unchecked; }
  /// Until an earlier daemon's task is committed, the slots of its pages are out of date.
  bool may_fetch() const { return !inherited_victims_; }
  bool may_copy_in() const { return may_serve() && !was_refused_; }
  /// Whether pages can be expected to leave when they are chosen.
  bool may_evict() const { return space_ && space_->connected() && !late_since_ && !coming_home_; }
  bool may_post_task() const { return may_copy_in() && may_evict() && !has_task(); }

  // The calls that the kernel refuses while an event is under way. A refusal closes the fence.
  Status check_quiet() { return note(space_->check_quiet()); }
  Status check_registered(PageRange range) { return note(space_->check_registered(range)); }
  Status poison(PageNumber page) { return note(space_->poison(page)); }
  Progress copy(PageRange target, const std::byte* source, Waiters waiters = Waiters::wake) {
    const Progress progress = space_->copy(target, source, waiters);
    if (progress.done == Pages{} && is_refusal(progress.status)) interrupt();
    return progress;
  }
  static bool is_refusal(Status status) {
    return status.code == EAGAIN || status.code == ESRCH || status.code == ENOMEM ||
           status.code == EINTR;
  }
  /// For other signs that an event is under way, or that the process has ended.
  void interrupt() { was_refused_ = true; }
  bool is_interrupted() const { return was_refused_ || !record_.changes.empty(); }
  /// Asks the kernel, and opens the fence again if the process lives with no event under way.
  bool reopen() {
    const Status status = space_->check_quiet();
    has_ended_ = has_ended_ || status.code == ESRCH;
    if (status.ok()) was_refused_ = false;
    return status.ok();
  }
  bool has_ended() const { return has_ended_; }
  /// Once it has ended. Its journal comes first, since a fork's child may live on. But a task
  /// would never end, and a fork that waits for one has not passed the gate.
  bool may_be_dropped() const { return !is_behind() || has_task(); }
  void end() { has_ended_ = true; }

  /// The part of the journal that has been read, and that the tables do not show yet.
  struct Backlog {
    std::size_t next = 0;
    std::size_t end = 0;
  };
  Backlog backlog() const { return backlog_; }
  void set_backlog(Backlog backlog) { backlog_ = backlog; }
  bool is_behind() const { return backlog_.next < backlog_.end; }
  /// Old mappings are kept aside, since an event about them may come late.
  bool has_parked() const { return has_parked_; }
  void set_parked(bool has_parked) { has_parked_ = has_parked; }

  /// Whether movers are putting pages in.
  bool has_copies() const { return copies_ > 0; }
  void on_copy_posted() { ++copies_; }
  void on_copy_ended() { --copies_; }

  /// While it has one, any local page may be in the evictor's hands, so events wait in the journal.
  bool has_task() const { return record_.has_task; }
  void set_inherited_victims(bool has_any) { inherited_victims_ = has_any; }
  /// Set if its evictor did not answer in time, and has not been heard from since.
  std::optional<Instant> late_since() const { return late_since_; }
  void on_evictor_late(Instant now) { late_since_ = late_since_.value_or(now); }
  void on_evictor_heard() { late_since_.reset(); }

  /// It is being recalled by itself, so what comes in stays, and counts against no budget.
  bool is_coming_home() const { return coming_home_; }
  void set_coming_home(bool coming_home) { coming_home_ = coming_home; }

 private:
  shim::MoveLock& move_lock() { return space_->channel()->task.lock; }
  Status note(Status status) {
    if (is_refusal(status)) interrupt();
    return status;
  }

  const std::unique_ptr<AddressSpace>& space_;
  const ProcessRecord& record_;
  Backlog backlog_;
  std::optional<Instant> late_since_;
  std::size_t copies_ = 0;
  bool was_refused_ = false;
  bool was_turned_away_ = false;
  bool has_ended_ = false;
  bool has_parked_ = false;
  bool inherited_victims_ = false;
  bool coming_home_ = false;
};

}  // namespace far
