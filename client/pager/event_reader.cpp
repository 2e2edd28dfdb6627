#include "client/pager/event_reader.h"

#include "base/log.h"
#include "client/pager/hint_reader.h"
#include "client/pager/limits.h"
#include "client/pager/remap_length.h"

namespace far {
namespace {

using Kind = UserfaultMessage::Kind;

/// A signal makes a waiting thread fault afresh, so the queue could otherwise grow without end.
constexpr std::size_t kMostWaiting = 16384;
/// The rest of the journal is for the events that a remap waits for.
constexpr std::size_t kMostRead = 32;

Result<std::size_t> read_messages(Process& process, std::size_t first, std::size_t most) {
  return process.mirror.receive(
      first, most, [&](std::span<UserfaultMessage> places) { return process.space->read(places); });
}

bool moves_mappings(const UserfaultMessage& message) {
  return message.kind == Kind::unmap || message.kind == Kind::remap || message.kind == Kind::fork;
}

}  // namespace

bool EventReader::catch_up(Process& process) {
  apply_journal(process, nullptr);
  if (has_overdrawn_tables(process.job)) return false;
  bool news = false;
  if (process.readable && !process.is_behind()) {
    Result<std::size_t> count = read_messages(process, 0, kMostRead);
    // A fork's event stays queued while the daemon is out of descriptors.
    if (count.ok()) {
      process.readable = *count == kMostRead;
      process.journal_next = 0;
      process.journal_end = *count;
      news = *count > 0;
      if (std::ranges::any_of(process.mirror.journal().first(*count), moves_mappings)) {
        take_hints_before_event(context_, process);
      }
      apply_journal(process, nullptr);
    }
  }
  return (!process.is_behind() && answer_request(process)) || news;
}

void EventReader::replay(Process& process, const KeptByNumber& kept) {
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
    process.gone = true;
  }
  process.retries_event = pending != journal.end();
  process.journal_next = static_cast<std::size_t>(pending - journal.begin());
  process.journal_end = static_cast<std::size_t>(
      journal.rend() - std::find_if(journal.rbegin(), journal.rend(), is_pending));
  apply_journal(process, &kept);
}

void EventReader::apply_journal(Process& process, const KeptByNumber* kept) {
  for (; process.is_behind(); ++process.journal_next) {
    const UserfaultMessage& message = process.mirror.journal()[process.journal_next];
    if (message.kind == Kind::remap && !settle_remap(process, kept != nullptr)) return;
    if (!apply(process, message, kept)) return;
    process.retries_event = false;
    if (process.record.remap_prepared) {
      // A replay skips a fault, and does not take the flag for a following remap's.
      process.mirror.set_kind(process.journal_next, Kind::fault);
      process.mirror.edit()->remap_prepared = false;
    }
    process.mirror.set_kind(process.journal_next, Kind::none);
    if (process.record.torn && !process.gone) process.mirror.edit()->torn = false;
  }
}

/// Gives the journal's next message its true length, or returns false if that has yet to show.
bool EventReader::settle_remap(Process& process, bool replaying) {
  const std::span journal = process.mirror.journal();
  const UserfaultMessage& remap = journal[process.journal_next];
  RemapLength length{remap.remap_source().size()};
  while (habits_.overstates_remaps && !process.record.remap_prepared) {
    const auto later = journal.first(process.journal_end).subspan(process.journal_next + 1);
    length = find_remap_length(remap.remap_source(), later, process.regions);
    if (length.certain || process.gone || process.journal_end == journal.size()) break;
    if (replaying) {
      // A fork's descriptor can be found only now.
      if (std::ranges::count(later, Kind::fork, &UserfaultMessage::kind) == 0) return false;
      break;
    }
    if (process.space->check_quiet().code != EAGAIN) {
      length = {remap.remap_source().size(), true};
      break;
    }
    if (!read_ahead(process)) {
      process.interrupted = true;
      return false;
    }
  }
  const PageRange longest = PageRange::of(
      remap.remap_target(), std::min(remap.remap_source().size(), longest_possible(remap)));
  if (habits_.overstates_remaps && !process.record.remap_prepared) {
    // Even a certain shrink may have been MREMAP_DONTUNMAP and two unmaps.
    const PageNumber end = longest.first + (length.certain ? length.pages : Pages{});
    RaceCheck::note_possible_target(process, {end, longest.end}, !length.certain);
  }
  process.mirror.set_remap_length(process.journal_next, std::min(length.pages, longest.size()));
  return true;
}

/// Adds the next event to the journal, if there is one.
bool EventReader::read_ahead(Process& process) {
  const UserfaultMessage& message = process.mirror.journal()[process.journal_end];
  for (std::size_t faults = 0; faults < kMostRead; ++faults) {
    Result<std::size_t> count = read_messages(process, process.journal_end, 1);
    if (!count.ok() || *count == 0) break;
    if (message.kind != Kind::fault) {
      ++process.journal_end;
      if (moves_mappings(message)) take_hints_before_event(context_, process);
      return true;
    }
    on_fault(process, message);
    process.mirror.set_kind(process.journal_end, Kind::none);
  }
  return false;
}

bool EventReader::apply(Process& process, const UserfaultMessage& message,
                        const KeptByNumber* kept) {
  switch (message.kind) {
    case Kind::fault:
      if (kept == nullptr) on_fault(process, message);
      return true;
    case Kind::fork:
      return on_fork(process, message.child_descriptor(), kept);
    case Kind::remap:
      races_.note(process, message, process.retries_event);
      layout_.on_remap(process, message.remap_source(), message.remap_target());
      return true;
    case Kind::remove:
      races_.note(process, message, false);
      layout_.on_remove(process, message.range());
      return true;
    case Kind::unmap:
      races_.note(process, message, process.retries_event);
      layout_.on_unmap(process, message.range());
      return true;
    default:
      return true;
  }
}

void EventReader::on_fault(Process& process, const UserfaultMessage& message) const {
  if (process.waiting.size() >= kMostWaiting) {
    for (const Fault& fault : process.waiting) {
      process.space->wake(PageRange::of(fault.page, Pages{1}));
    }
    process.waiting.clear();
  }
  MissRhythm& rhythm = context_.rhythm;
  if (std::exchange(rhythm.woken, {})) rhythm.pause = context_.now - rhythm.woken_at;
  process.waiting.push_back({message.faulting_page(), message.faulting_thread(), context_.now});
}

bool EventReader::on_fork(Process& parent, int descriptor, const KeptByNumber* kept) {
  // The child exists already, so it can only be kept waiting; and a dead parent must be let go.
  if (kept == nullptr && !parent.gone &&
      ((meets_limit(parent.job, Resource::connections) &&
        parent.job.account.is_overdrawn(Resource::connections)) ||
       has_overdrawn_tables(parent.job))) {
    return false;
  }
  if (!roster_.has_room_for_process()) return false;
  std::unique_ptr<AddressSpace> space =
      kept == nullptr ? parent.space->adopt_child(descriptor) : (*kept)(descriptor);
  if (!space) {
    // The fork still waits at its gate. Were it to go on, its child would read zeros.
    log::error(
        "job \"{}\": a process was forking when the last fard died with its keeper, and "
        "cannot be recovered",
        parent.job.name);
    parent.gone = true;
    return true;
  }
  if (kept != nullptr && roster_.find_by_identity(space->identity()) != nullptr) return true;
  Process& child = roster_.add_process(parent.job, std::move(space), parent.record.identity_page);
  child.mirror.edit()->parent_identity = parent.record.identity;
  child.mirror.edit()->holder_identity = parent.record.holder_identity;
  child.mirror.edit()->holder_is_mapped = parent.record.holder_is_mapped;
  child.mirror.edit()->awaits_parent = true;
  // The kernel answers while the tables are copied.
  if (parent.space && parent.slots > Pages{}) child.wipes = parent.space->find_wipes();
  layout_.copy_to_child(parent, child);
  child.gone = parent.gone && kept != nullptr;
  roster_.save(child);
  settle_bill(context_, child);
  context_.activate(child);
  return true;
}

bool EventReader::answer_request(Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return false;
  const std::uint32_t asked = channel->asked.load();
  if (asked == channel->answered.load(std::memory_order_relaxed)) return false;
  const shim::Request request = channel->request;
  order_stores();
  if (!layout_.on_request(process, request)) return false;
  channel->answered.store(asked);
  process.space->wake_requester();
  return true;
}

}  // namespace far
