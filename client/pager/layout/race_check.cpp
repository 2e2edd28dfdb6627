#include "client/pager/layout/race_check.h"

#include "client/pager/layout/quirks/race_notes.h"

namespace far {
namespace {

using Kind = Change::Kind;

/// In one round. A fork's child is not worth a second: what is left counts as mapped.
constexpr std::size_t kMostProbes = 16384;

/// Whether a mapping at `page` is no surprise. One that an earlier note gave up on still is.
bool is_expected(const Process& process, PageNumber page) {
  const Region* region = process.regions.find(page);
  return region != nullptr && !region->traits.undecidable;
}

/// One round of the check.
struct RaceCheck {
  /// Those whose tables are wrong because `page` is mapped, in one piece with so many pages `below`
  /// it. Gives nothing while an event is under way.
  std::optional<std::vector<Process*>> find_misled(PageNumber page, Pages below) const {
    std::vector<Process*> misled;
    for (Process* member : family) {
      if (is_expected(*member, page)) continue;
      const Status status = member->space->check_registered({page - below, page + Pages{1}});
      if (status.code == EAGAIN) return std::nullopt;
      if (!status.ok()) continue;
      // A child has its parent's mistakes, even where fork advice has left the evidence behind.
      if (member == family.back()) return family;
      misled.push_back(member);
    }
    return misled;
  }

  bool resolve_suspect(Process& process, std::size_t index) {
    const Change note = process.record.changes.notes[index];
    PageRange rest = note.range;
    for (; !rest.empty() && probes_left > 0; ++rest.first, --probes_left) {
      const PageRange page = only(rest.first);
      const auto misled = find_misled(page.first, Pages{});
      if (!misled) break;
      for (Process* member : *misled) {
        if (!note.target_of(page).empty()) mappings.give_up_on(*member, note.target_of(page));
        mappings.give_up_on(*member, page);
      }
    }
    process.mirror.edit()->changes.notes[index] = {
        .kind = Kind::suspect, .range = rest, .target = note.target_of(rest).first};
    return rest.empty();
  }

  bool resolve_child(Process& child, const ChangeLog& log) {
    if (!child.space) return false;
    if (log.overflowed) mappings.give_up_on(child);
    probes_left = kMostProbes;
    // A witness shows that the fork followed its call, and so all that were noted before it.
    bool followed = false;
    for (std::size_t index = log.all().size(); index-- > 0;) {
      const Change& note = log.notes[index];
      if (!followed && note.witness != 0) {
        const Status status = child.space->check_witness(note.witness - 1U);
        if (status.code == EAGAIN) return false;
        followed = status.ok();
      }
      // If the child has what the call freed, the fork came first, whatever the events' order.
      const bool is_in_doubt = note.kind == Kind::tangled || (note.met_fork != 0 && !followed);
      if (is_in_doubt && !give_up_on_mapped(child, note.range)) return false;
    }
    return true;
  }

  bool give_up_on_mapped(Process& process, PageRange range) {
    RangeSet mapped;
    for (range = range.within(kUserSpace); !range.empty() && probes_left > 0; ++range.first) {
      --probes_left;
      const PageRange page = only(range.first);
      const Status status = process.space->check_registered(page);
      if (status.code == EAGAIN) return false;
      if (status.ok()) mapped.add(page);
    }
    mapped.add(range);
    for (; !mapped.empty(); mapped.remove(mapped.front()))
      mappings.give_up_on(process, mapped.front());
    return true;
  }

  Mappings& mappings;
  /// The children whose forks wait for this check, and then the process itself.
  std::vector<Process*> family;
  std::size_t probes_left = 0;
};

}  // namespace

std::uint8_t meet_forks(Process& process, const UserfaultMessage& event,
                        const ProcessRegistry& processes) {
  for (Process* child : processes.children_awaiting(process)) {
    note_parents_change(*child, event);
    if (child->space) child->activate();
  }
  const std::uint8_t number = process.record.witnesses_used;
  if (!process.space || number >= shim::GatePages::kWitnesses.count) return 0;
  ++process.mirror.edit()->witnesses_used;
  process.space->set_witness(number);
  return process.record.witnesses_used;
}

bool resolve_races(Process& process, Mappings& mappings, const ProcessRegistry& processes) {
  const ChangeLog& log = process.record.changes;
  RaceCheck check{mappings, processes.children_awaiting(process)};
  if (!std::ranges::all_of(check.family,
                           [&](Process* child) { return check.resolve_child(*child, log); })) {
    return false;
  }
  check.family.push_back(&process);
  check.probes_left = kMostProbes;
  for (std::size_t index = 0; index < log.all().size(); ++index) {
    const Change& note = log.notes[index];
    if (note.kind == Kind::suspect && !check.resolve_suspect(process, index)) return false;
    if (note.kind == Kind::tangled && !check.give_up_on_mapped(process, note.range)) return false;
    if (note.kind != Kind::cut_off && note.kind != Kind::regrown) continue;
    const auto misled = note.kind == Kind::cut_off ? check.find_misled(note.range.first, Pages{1})
                                                   : check.find_misled(note.target, Pages{});
    const auto give_up = [&](Process* member) {
      return check.give_up_on_mapped(*member, note.range);
    };
    if (!misled || !std::ranges::all_of(*misled, give_up)) return false;
  }
  if (log.overflowed && log.has_remap) mappings.give_up_on(process);
  process.mirror.edit()->changes = {};
  return true;
}

}  // namespace far
