#include "client/pager/layout/event_reader.h"

#include "base/log.h"
#include "client/pager/layout/quirks/race_notes.h"
#include "client/pager/layout/quirks/remap_length.h"
#include "client/pager/layout/race_check.h"

namespace far {
namespace {

using Kind = UserfaultMessage::Kind;

/// The rest of the journal is for the events that a remap waits for.
constexpr std::size_t kMostRead = 32;
constexpr std::uint64_t kNoIdentity = UINT64_MAX;

struct ReaderState {
  bool is_readable = true;
  /// The last read left messages behind.
  bool was_cut_short = false;
  /// The first event of the backlog was begun before.
  bool retries_event = false;
  /// Of the forks in the backlog, in order. Null where a restart lost one.
  std::vector<std::unique_ptr<AddressSpace>> children;
};

Result<std::size_t> read_messages(Process& process, std::size_t first, std::size_t most) {
  Result<std::size_t> count = process.mirror.receive(
      first, most, [&](std::span<UserfaultMessage> into) { return process.space->read(into); });
  for (const auto& message : process.mirror.journal().subspan(first, count.ok() ? *count : 0)) {
    if (message.kind != Kind::fork) continue;
    process.state<ReaderState>().children.push_back(
        process.space->adopt_child(message.child_descriptor()));
  }
  return count;
}

bool is_event(const UserfaultMessage& message) {
  return message.kind != Kind::fault && message.kind != Kind::none;
}

bool has_request(const Process& process) {
  const shim::Channel* channel = process.channel();
  return channel != nullptr &&
         (channel->asked != channel->answered || channel->findings.count != 0);
}

bool moves_mappings(const UserfaultMessage& message) {
  return message.kind == Kind::unmap || message.kind == Kind::remap || message.kind == Kind::fork;
}

}  // namespace

void EventReader::on_readable(Process& process) {
  process.state<ReaderState>().is_readable = true;
  process.activate();
}

bool EventReader::is_readable(const Process& process) {
  return process.state<ReaderState>().is_readable;
}

bool EventReader::awaits_copies(const Process& process) {
  return process.fence.has_copies() && (is_readable(process) || has_request(process));
}

bool EventReader::has_work(const Process& process) {
  const EventFence& fence = process.fence;
  return has_request(process) || fence.is_behind() || fence.is_interrupted() ||
         fence.has_parked() || is_readable(process);
}

bool EventReader::catch_up(Process& process) {
  const EventFence& fence = process.fence;
  apply_journal(process, false);
  if (fence.is_behind() || process.job.quota.has_overdrawn_tables()) return false;
  const bool news = is_readable(process) && read(process);
  const bool may_answer = !fence.is_behind() && !fence.has_task() && !fence.has_copies();
  return (may_answer && (answer_request(process) || take_findings(process))) || news;
}

bool EventReader::read(Process& process) {
  if (!process.fence.begin_read()) return false;
  Result<std::size_t> count = read_messages(process, 0, kMostRead);
  const std::span messages = process.mirror.journal().first(count.ok() ? *count : 0);
  process.fence.end_read(std::ranges::any_of(messages, is_event));
  // A fork's event stays queued while the daemon is out of descriptors.
  if (!count.ok()) return false;
  auto& state = process.state<ReaderState>();
  state.is_readable = state.was_cut_short = *count == kMostRead;
  process.fence.set_backlog({0, *count});
  if (std::ranges::any_of(messages, moves_mappings)) listener_.before_mappings_change(process);
  apply_journal(process, false);
  return *count > 0;
}

Instant EventReader::recheck(Process& process) {
  EventFence& fence = process.fence;
  if (fence.is_behind()) return kNever;
  // A request that an event held back may have no further event to bring the pager here.
  Instant due = fence.is_interrupted() && !fence.has_task() ? now_ + EventFence::kRetry : kNever;
  if (std::exchange(process.state<ReaderState>().was_cut_short, false)) due = now_;
  if (!fence.is_interrupted() && !fence.has_parked()) return due;
  if (!fence.reopen() || fence.has_task()) return due;
  if (fence.has_parked()) mappings_.drop_parked(process);
  return !process.record.changes.empty() && resolve_races(process, mappings_, processes_) ? now_
                                                                                          : due;
}

Instant EventReader::publish(const Process& process) const {
  const EventFence& fence = process.fence;
  shim::Channel* channel = process.channel();
  // The shim then pauses before it raises its next event, so that pages can go in.
  if (channel != nullptr && fence.may_serve() && (fence.is_interrupted() || !fence.has_task())) {
    channel->congested.store(fence.is_interrupted() ? 1 : 0, std::memory_order_relaxed);
  }
  fence.show_lines_current(fence.may_serve());
  if (channel != nullptr)
    channel->known_pages.store(process.pages.local().count, std::memory_order_relaxed);
  // By this the next daemon knows an old copy of the tables.
  if (channel != nullptr && channel->age_of_tables != process.mirror.age()) {
    channel->age_of_tables.store(process.mirror.age(), std::memory_order_relaxed);
  }
  return fence.is_interrupted() && !fence.late_since() ? now_ + EventFence::kRetry : kNever;
}

void EventReader::replay(Process& process, const KeptChild& kept) {
  const std::span journal = process.mirror.journal();
  const auto is_pending = [](const UserfaultMessage& message) {
    return message.kind != Kind::none;
  };
  const auto pending = std::ranges::find_if(journal, is_pending);
  if (pending == journal.end() || pending->kind != Kind::remap) {
    process.mirror.edit()->remap_prepared = false;
  }
  if (process.record.torn) {
    log::error(
        "job \"{}\": a process was remapping memory in two threads when the last fard died, "
        "and cannot be recovered",
        process.job.name);
    process.fence.end();
  }
  auto& state = process.state<ReaderState>();
  state.retries_event = pending != journal.end() && !process.fence.has_task();
  for (std::size_t index = 0; index < journal.size(); ++index) {
    if (journal[index].kind != Kind::fork) continue;
    const auto& child = state.children.emplace_back(kept(journal[index]));
    // The event may outlast this daemon too, whose descriptors have other numbers.
    process.mirror.set_child_identity(index, child ? child->identity() : kNoIdentity);
    if (child) continue;
    // The fork still waits at its gate. Were it to go on, its child would read zeros.
    log::error(
        "job \"{}\": a process was forking when the last fard died with its keeper, and "
        "cannot be recovered",
        process.job.name);
    process.fence.end();
  }
  const auto last = std::find_if(journal.rbegin(), journal.rend(), is_pending);
  process.fence.set_backlog({static_cast<std::size_t>(pending - journal.begin()),
                             static_cast<std::size_t>(journal.rend() - last)});
  apply_journal(process, true);
}

void EventReader::apply_journal(Process& process, bool replaying) {
  EventFence& fence = process.fence;
  while (fence.is_behind()) {
    const std::size_t index = fence.backlog().next;
    const UserfaultMessage& message = process.mirror.journal()[index];
    if (is_event(message) && fence.has_task()) return;
    if (message.kind == Kind::remap && !measure_remap(process, replaying)) return;
    if (!apply(process, message, replaying)) return;
    process.state<ReaderState>().retries_event = false;
    if (process.record.remap_prepared) {
      // A replay skips a fault, and does not take the flag for a following remap's.
      process.mirror.set_kind(index, Kind::fault);
      process.mirror.edit()->remap_prepared = false;
    }
    process.mirror.set_kind(index, Kind::none);
    if (process.record.torn && !fence.has_ended()) process.mirror.edit()->torn = false;
    fence.set_backlog({index + 1, fence.backlog().end});
  }
}

/// Gives the journal's next message its true length, or returns false if that has yet to show.
bool EventReader::measure_remap(Process& process, bool replaying) {
  const std::span journal = process.mirror.journal();
  const std::size_t index = process.fence.backlog().next;
  const UserfaultMessage& remap = journal[index];
  const bool is_unsure = quirks_.overstates_remaps && !process.record.remap_prepared;
  RemapLength length{remap.remap_source().size()};
  for (bool reads_on = is_unsure; reads_on;) {
    const std::size_t end = process.fence.backlog().end;
    const auto later = journal.first(end).subspan(index + 1);
    length = find_remap_length(remap.remap_source(), later, process.regions);
    if (length.certain || process.fence.has_ended() || end == journal.size()) break;
    if (replaying) {
      // A fork's child must not wait for a parent that may never come back.
      if (std::ranges::count(later, Kind::fork, &UserfaultMessage::kind) == 0) return false;
      break;
    }
    reads_on = process.fence.check_quiet().code == EAGAIN;
    if (!reads_on) length = {remap.remap_source().size(), true};
    if (reads_on && !read_next_event(process)) return false;
  }
  const PageRange longest = PageRange::of(
      remap.remap_target(), std::min(remap.remap_source().size(), longest_possible(remap)));
  if (is_unsure) {
    // Even a certain shrink may have been MREMAP_DONTUNMAP and two unmaps.
    const PageNumber end = longest.first + (length.certain ? length.pages : Pages{});
    note_possible_target(process, {end, longest.end}, !length.certain);
  }
  process.mirror.set_remap_length(index, std::min(length.pages, longest.size()));
  return true;
}

/// Adds the next event to the journal, if there is one.
bool EventReader::read_next_event(Process& process) {
  const auto [next, end] = process.fence.backlog();
  const UserfaultMessage& message = process.mirror.journal()[end];
  for (std::size_t faults = 0; faults < kMostRead; ++faults) {
    Result<std::size_t> count = read_messages(process, end, 1);
    if (!count.ok() || *count == 0) break;
    if (message.kind != Kind::fault) {
      process.fence.set_backlog({next, end + 1});
      if (moves_mappings(message)) listener_.before_mappings_change(process);
      return true;
    }
    apply(process, message, false);
    process.mirror.set_kind(end, Kind::none);
  }
  return false;
}

bool EventReader::apply(Process& process, const UserfaultMessage& message, bool replaying) {
  if (message.kind == Kind::fork) return on_fork(process, replaying);
  if (message.kind == Kind::fault && !replaying) {
    listener_.on_fault(process, message.faulting_page(), message.faulting_thread());
  } else if (message.kind == Kind::remove) {
    note_discard(process, message);
    mappings_.on_remove(process, message.range());
  } else if (message.kind == Kind::unmap) {
    note_race(process, message);
    mappings_.on_unmap(process, message.range());
  } else if (message.kind == Kind::remap) {
    note_race(process, message);
    mappings_.on_remap(process, message.remap_source(), message.remap_target());
  }
  return true;
}

void EventReader::note_race(Process& process, const UserfaultMessage& event) const {
  Circumstances when{.has_parked = process.fence.has_parked(),
                     .is_retry = process.state<ReaderState>().retries_event};
  if (!process.space || process.space->is_forking()) {
    when.met_fork = true;
    when.witness = meet_forks(process, event, processes_);
  }
  note_change(process, event, when);
}

bool EventReader::on_fork(Process& parent, bool replaying) {
  // The child exists already, so it can only be kept waiting; and a dead parent must be let go.
  Quota& quota = parent.job.quota;
  if (!replaying && !parent.fence.has_ended() &&
      ((quota.meets_limit(Resource::connections) &&
        quota.account.is_overdrawn(Resource::connections)) ||
       quota.has_overdrawn_tables())) {
    return false;
  }
  if (!processes_.has_room()) return false;
  auto& children = parent.state<ReaderState>().children;
  std::unique_ptr<AddressSpace> space = std::move(children.front());
  children.erase(children.begin());
  if (!space) return true;
  if (replaying && processes_.find_by_identity(space->identity()) != nullptr) return true;
  if (parent.space) parent.space->hand_down_to(*space);
  Process& child = forks_.add_child(parent, std::move(space));
  if (replaying && parent.fence.has_ended()) child.fence.end();
  return true;
}

bool EventReader::answer_request(Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return false;
  const std::uint32_t asked = channel->asked.load();
  if (asked == channel->answered.load(std::memory_order_relaxed)) return false;
  const shim::Request request = channel->request;
  order_stores();
  if (!mappings_.on_request(process, request)) return false;
  channel->answered.store(asked);
  process.space->wake_threads(channel->answered);
  return true;
}

bool EventReader::take_findings(Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr || channel->findings.count == 0) return false;
  auto& [count, ranges] = channel->findings;
  for (std::size_t left = std::min<std::size_t>(count, ranges.size()); left > 0; --left) {
    // Only the evictor that found them knows to check them before it evicts.
    if (process.space->connected() && !mappings_.on_found(process, ranges[left - 1])) return false;
    count = static_cast<std::uint32_t>(left - 1);
  }
  return true;
}

}  // namespace far
