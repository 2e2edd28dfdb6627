#include "client/pager/race_check.h"

#include "client/pager/child_check.h"

namespace far {
namespace {

using Kind = Change::Kind;

/// In one round. A fork's child is not worth a second: what is left counts as mapped.
constexpr std::size_t kMostProbes = 16384;

/// A program that moves one mapping to and fro repeats itself.
void drop_repeats(ChangeLog& log) {
  const std::span<Change> notes = std::span(log.notes).first(log.all().size());
  std::size_t kept = 0;
  for (auto note = notes.begin(); note != notes.end(); ++note) {
    if (std::find(note + 1, notes.end(), *note) == notes.end()) notes[kept++] = *note;
  }
  log.count = kept;
}

void add(ChangeLog& log, const Change& note) {
  if (note.range.empty()) return;
  if (note.kind == Kind::moved) log.has_remap = true;
  if (log.count >= log.notes.size()) drop_repeats(log);
  if (log.count >= log.notes.size()) {
    log.overflowed = true;
    return;
  }
  log.notes[log.count] = note;
  ++log.count;
}

/// The least range that has every page of `range` which must not read as zeros if it is absent. It
/// leaves out those under a displaced mapping, which an event takes first.
PageRange exposed_part_of(const Process& process, PageRange range) {
  PageRange exposed;
  const auto include = [&](PageRange part) {
    exposed = exposed.empty()
                  ? part
                  : PageRange{std::min(exposed.first, part.first), std::max(exposed.end, part.end)};
  };
  process.pages.for_each(range, [&](PageRange part, std::span<PageEntry> entries) {
    for (PageNumber page = part.first; page < part.end; ++page) {
      if (entries[(page - part.first).count].slot == Slot::none) continue;
      if (process.has_displaced && process.regions.find(page + kDisplacement) != nullptr) continue;
      include(PageRange::of(page, Pages{1}));
    }
  });
  if (!process.record.has_undecidable_regions) return exposed;
  for (const Region& region : process.regions.within(range)) {
    if (region.traits.undecidable) include(region.range);
  }
  return exposed;
}

/// Whether a mapping at `page` is no surprise. One that an earlier note gave up on still is.
bool is_expected(const Process& process, PageNumber page) {
  const Region* region = process.regions.find(page);
  return region != nullptr && !region->traits.undecidable;
}

/// Judges an unmap or a remap by the notes that came before it.
struct Review {
  /// Each address goes by the notes since a remap last found it free.
  void go_through(PageRange range, std::size_t before) const {
    if (range.empty()) return;
    for (std::size_t index = before; index-- > 0;) {
      const PageRange reused = earlier[index].target_range().within(range);
      if (earlier[index].kind != Kind::moved || reused.empty()) continue;
      // It may be about that mapping, or be a late event about the one that was there before.
      const PageRange taken = event.kind == Kind::moved ? reused : exposed_part_of(process, reused);
      add(log, {.kind = Kind::suspect, .range = taken, .target = event.target_of(taken).first});
      earlier[index].overran != 0 ? go_through(reused, index)
                                  : judge(reused, earlier.subspan(index + 1));
      go_through({range.first, reused.first}, index);
      return go_through({reused.end, range.end}, index);
    }
    judge(range, earlier);
  }

  void judge(PageRange range, std::span<const Change> since) const {
    for (const Change& note : since) {
      const PageRange both = note.range.within(range);
      if (both.empty()) continue;
      // If a mapping has grown here meanwhile, the discard was of that.
      if (note.kind == Kind::discarded && event.kind == Kind::moved) {
        add(log, {.kind = Kind::suspect, .range = both, .target = event.target_of(both).first});
      }
      if (note.kind != Kind::unmapped) continue;
      // Two calls have freed this. Two unmaps end the same in either order, but a remap does not.
      // The spare one may be a late event about any mapping that has been here.
      const bool starts_inside = both.first > range.first;
      tangle(event, both, starts_inside);
      for (const Change& other : earlier) tangle(other, both, starts_inside);
    }
  }

  /// Only growth can have filled `freed` again, and that comes from below. So if it starts inside
  /// the event's range, the page below tells: it is mapped, or is freed twice and tangles the rest.
  void tangle(const Change& remap, PageRange freed, bool starts_inside) const {
    if (remap.kind != Kind::moved || !remap.range.overlaps(freed)) return;
    const PageRange pages = remap.target_of({freed.first, remap.range.end});
    if (!starts_inside) return add(log, {.kind = Kind::tangled, .range = pages});
    add(log, {.kind = Kind::regrown, .range = pages, .target = freed.first - Pages{1}});
  }

  /// Doubts follow their pages.
  void carry_doubts() const {
    for (Change note : earlier) {
      if (note.kind == Kind::suspect) {
        const PageRange moved = note.target_range().within(event.range);
        if (moved.empty()) continue;
        note.range = PageRange::of(note.range.first + (moved.first - note.target), moved.size());
        note.target = event.target_of(moved).first;
        add(log, note);
      } else if (note.kind == Kind::tangled || note.kind == Kind::regrown) {
        note.range = event.target_of(note.range);
        add(log, note);
      }
    }
  }

  const Process& process;
  ChangeLog& log;
  std::span<const Change> earlier;
  const Change& event;
};

Change change_of(const UserfaultMessage& event) {
  if (event.kind == UserfaultMessage::Kind::remap) {
    return {.kind = Kind::moved, .range = event.remap_source(), .target = event.remap_target()};
  }
  return {.kind = event.kind == UserfaultMessage::Kind::unmap ? Kind::unmapped : Kind::discarded,
          .range = event.range().within(kUserSpace)};
}

}  // namespace

void RaceCheck::note(Process& process, const UserfaultMessage& event, bool is_retry) const {
  const Mirror::Edit record = process.mirror.edit();
  ChangeLog& log = record->changes;
  Change change = change_of(event);
  if (change.kind == Kind::discarded) {
    change.range = exposed_part_of(process, change.range);
    return add(log, change);
  }
  if (is_retry && !log.empty() && log.all().back().kind == change.kind &&
      log.all().back().range == change.range) {
    return;
  }
  if (!process.space || process.space->is_forking()) {
    const auto awaits = [](const Process* child) { return child->record.awaits_parent; };
    const bool copied = std::ranges::any_of(unborn_children_of(process, roster_), awaits);
    change.fork = copied ? Change::Fork::copied : Change::Fork::under_way;
  }
  if (change.kind == Kind::moved && process.regions.first_within(change.target_range()))
    change.overran = 1;
  const std::vector<Change> earlier(log.all().begin(), log.all().end());
  const Review review{process, log, earlier, change};
  review.go_through(change.range, earlier.size());
  if (change.kind == Kind::moved) review.carry_doubts();

  const auto is_near = [&](const Change& note) {
    return note.range.overlaps(change.range) || note.target_range().overlaps(change.range);
  };
  if (change.fork != Change::Fork::none || change.overran != 0 || process.has_displaced ||
      std::ranges::any_of(earlier, is_near) || !exposed_part_of(process, change.range).empty()) {
    add(log, change);
  }
}

void RaceCheck::note_possible_target(Process& process, PageRange range, bool has_pages_there) {
  add(process.mirror.edit()->changes,
      {.kind = has_pages_there ? Kind::tangled : Kind::cut_off, .range = range});
}

bool RaceCheck::settle(Process& process) {
  const ChangeLog& log = process.record.changes;
  family_ = unborn_children_of(process, roster_);
  std::erase_if(family_, [](const Process* child) { return !child->record.awaits_parent; });
  if (!std::ranges::all_of(family_, [&](Process* child) { return settle_child(*child, log); })) {
    return false;
  }
  family_.push_back(&process);
  probes_left_ = kMostProbes;
  for (std::size_t index = 0; index < log.all().size(); ++index) {
    const Change& note = log.notes[index];
    if (note.kind == Kind::suspect && !settle_suspect(process, index)) return false;
    if (note.kind == Kind::tangled && !give_up_on_mapped(process, note.range)) return false;
    if (note.kind != Kind::cut_off && note.kind != Kind::regrown) continue;
    const auto misled = note.kind == Kind::cut_off ? find_misled(note.range.first, Pages{1})
                                                   : find_misled(note.target, Pages{});
    const auto give_up = [&](Process* member) { return give_up_on_mapped(*member, note.range); };
    if (!misled || !std::ranges::all_of(*misled, give_up)) return false;
  }
  if (log.overflowed && log.has_remap) layout_.give_up_on(process);
  process.mirror.edit()->changes = {};
  return true;
}

std::optional<std::vector<Process*>> RaceCheck::find_misled(PageNumber page, Pages below) const {
  std::vector<Process*> misled;
  for (Process* member : family_) {
    if (is_expected(*member, page)) continue;
    const Status status = member->space->check_registered({page - below, page + Pages{1}});
    if (status.code == EAGAIN) return std::nullopt;
    if (!status.ok()) continue;
    // A child has its parent's mistakes, even where fork advice has left the evidence behind.
    if (member == family_.back()) return family_;
    misled.push_back(member);
  }
  return misled;
}

bool RaceCheck::settle_suspect(Process& process, std::size_t index) {
  const Change note = process.record.changes.notes[index];
  PageRange rest = note.range;
  for (; !rest.empty() && probes_left_ > 0; ++rest.first, --probes_left_) {
    const PageRange page = PageRange::of(rest.first, Pages{1});
    const auto misled = find_misled(page.first, Pages{});
    if (!misled) break;
    for (Process* member : *misled) {
      if (!note.target_of(page).empty()) layout_.give_up_on(*member, note.target_of(page));
      layout_.give_up_on(*member, page);
    }
  }
  process.mirror.edit()->changes.notes[index] = {
      .kind = Kind::suspect, .range = rest, .target = note.target_of(rest).first};
  return rest.empty();
}

bool RaceCheck::settle_child(Process& child, const ChangeLog& log) {
  if (!child.space) return false;
  if (log.overflowed) layout_.give_up_on(child);
  probes_left_ = kMostProbes;
  return std::ranges::all_of(log.all(), [&](const Change& note) {
    // If the child has what the call freed, the fork came first, whatever the events' order.
    if (note.kind != Kind::tangled && note.fork == Change::Fork::none) return true;
    return give_up_on_mapped(child, note.range) &&
           (note.fork != Change::Fork::copied || give_up_on_mapped(child, note.target_range()));
  });
}

bool RaceCheck::give_up_on_mapped(Process& process, PageRange range) {
  RangeSet mapped;
  for (range = range.within(kUserSpace); !range.empty() && probes_left_ > 0; ++range.first) {
    --probes_left_;
    const PageRange page = PageRange::of(range.first, Pages{1});
    const Status status = process.space->check_registered(page);
    if (status.code == EAGAIN) return false;
    if (status.ok()) mapped.add(page);
  }
  mapped.add(range);
  for (; !mapped.empty(); mapped.remove(mapped.front()))
    layout_.give_up_on(process, mapped.front());
  return true;
}

}  // namespace far
