#include "client/pager/layout/quirks/race_notes.h"

#include "client/pager/tables/range_set.h"

namespace far {
namespace {

using Kind = Change::Kind;

/// Few events take more.
constexpr std::size_t kNotesOfEvent = 4;

/// A program that moves one mapping to and fro repeats itself.
void drop_repeats(ChangeLog& log) {
  const std::span<Change> notes = std::span(log.notes).first(log.all().size());
  std::size_t kept = 0;
  for (auto note = notes.begin(); note != notes.end(); ++note) {
    const auto repeats = [&](Change later) {
      later.witness = note->witness;
      return later == *note;
    };
    if (std::none_of(note + 1, notes.end(), repeats)) notes[kept++] = *note;
  }
  log.count = kept;
}

bool is_near(const Change& note, PageRange range) {
  return note.range.overlaps(range) || note.target_range().overlaps(range);
}

/// An unmap that no other kind of note is near can matter only to a remap that is yet to be read.
/// While it shows as a hole in the tables, that remap can do without its note.
void forget_lone_unmaps(const ProcessTables& process, ChangeLog& log) {
  const std::vector<Change> notes(log.all().begin(), log.all().end());
  const auto is_lone = [&](const Change& note) {
    return note.kind == Kind::unmapped && note.met_fork == 0 && note.met_parked == 0 &&
           !process.regions.first_within(note.range) &&
           std::ranges::none_of(notes, [&](const Change& other) {
             return other.kind != Kind::unmapped && is_near(other, note.range);
           });
  };
  log.count =
      std::ranges::remove_copy_if(notes, log.notes.begin(), is_lone).out - log.notes.begin();
  if (log.count < notes.size()) log.has_forgotten = true;
}

void add(ChangeLog& log, const Change& note) {
  if (note.range.empty()) return;
  if (note.kind == Kind::moved || note.kind == Kind::tangled) log.has_remap = true;
  if (log.count >= log.notes.size()) drop_repeats(log);
  if (log.count >= log.notes.size()) {
    log.overflowed = true;
    return;
  }
  log.notes[log.count] = note;
  ++log.count;
}

/// The least range that has every page of `range` which must not read as zeros if it is absent. It
/// leaves out those under a parked mapping, which an event takes first.
PageRange exposed_part_of(const ProcessTables& process, PageRange range) {
  PageRange exposed;
  const bool is_covered = process.regions.first_within(parked(range)).has_value();
  process.pages.for_each_slot(range, [&](PageNumber page, const PageEntry&) {
    if (is_covered && process.regions.find(page + kParkingOffset) != nullptr) return;
    exposed = hull_of(exposed, only(page));
  });
  if (!process.record.has_undecidable_regions) return exposed;
  for (const Region& region : process.regions.within(range)) {
    if (region.traits.undecidable) exposed = hull_of(exposed, region.range);
  }
  return exposed;
}

/// Notes an unmap for each hole in `range`, since a forgotten one may have made it.
void recall_unmaps(const ProcessTables& process, ChangeLog& log, PageRange range) {
  RangeSet holes;
  holes.add(range);
  for (const Region& region : process.regions.within(range)) holes.remove(region.range);
  for (const Region& region : process.regions.within(parked(range)))
    holes.remove({region.range.first - kParkingOffset, region.range.end - kParkingOffset});
  for (; !holes.empty(); holes.remove(holes.front()))
    add(log, {.kind = Kind::unmapped, .range = holes.front()});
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

  const ProcessTables& process;
  ChangeLog& log;
  std::span<const Change> earlier;
  const Change& event;
};

Change change_of(const UserfaultMessage& event) {
  if (event.kind == UserfaultMessage::Kind::remap) {
    return {.kind = Kind::moved, .range = event.remap_source(), .target = event.remap_target()};
  }
  return {.kind = Kind::unmapped, .range = event.range().within(kUserSpace)};
}

}  // namespace

void note_discard(ProcessTables& process, const UserfaultMessage& event) {
  const PageRange exposed = exposed_part_of(process, event.range().within(kUserSpace));
  if (exposed.empty()) return;
  add(process.mirror.edit()->changes, {.kind = Kind::discarded, .range = exposed});
}

void note_change(ProcessTables& process, const UserfaultMessage& event, Circumstances when) {
  const Mirror::Edit record = process.mirror.edit();
  ChangeLog& log = record->changes;
  Change change = change_of(event);
  if (when.is_retry && log.count > 0 && log.all().back().kind == change.kind &&
      log.all().back().range == change.range) {
    return;
  }
  change.met_fork = when.met_fork ? 1 : 0;
  change.witness = when.witness;
  if (change.kind == Kind::moved && process.regions.first_within(change.target_range()))
    change.overran = 1;
  change.met_parked = when.has_parked ? 1 : 0;
  if (log.count + kNotesOfEvent > log.notes.size()) forget_lone_unmaps(process, log);
  const bool may_fill_hole = log.has_forgotten && change.kind == Kind::moved;
  if (may_fill_hole) {
    recall_unmaps(process, log, change.range);
    if (change.overran != 0) recall_unmaps(process, log, change.target_range());
  }
  const std::vector<Change> earlier(log.all().begin(), log.all().end());
  const Review review{process, log, earlier, change};
  review.go_through(change.range, earlier.size());
  if (change.kind == Kind::moved) review.carry_doubts();

  const auto is_close = [&](const Change& note) { return is_near(note, change.range); };
  if (when.met_fork || change.overran != 0 || when.has_parked || may_fill_hole ||
      std::ranges::any_of(earlier, is_close) || !exposed_part_of(process, change.range).empty()) {
    add(log, change);
  }
}

void note_parents_change(ProcessTables& child, const UserfaultMessage& event) {
  // If a remap came before the fork after all, the child has pages there that its tables lack.
  add(child.mirror.edit()->changes,
      {.kind = Kind::tangled, .range = change_of(event).target_range()});
}

void note_possible_target(ProcessTables& process, PageRange range, bool has_pages_there) {
  add(process.mirror.edit()->changes,
      {.kind = has_pages_there ? Kind::tangled : Kind::cut_off, .range = range});
}

}  // namespace far
