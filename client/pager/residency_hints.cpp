// The part of Residency that takes pages out of the replacement's hands, on the program's word.

#include "client/pager/residency.h"

namespace far {

template <typename Wanted, typename Visit>
void Residency::for_each_local_run(Process& process, PageRange range, Wanted wanted, Visit visit) {
  for_each_run(
      range, process.pages.entries(range),
      [&](const PageEntry& entry) { return entry.local() && wanted(lines_[entry.line()].state); },
      visit);
}

LineId Residency::regroup(Process& process, PageRange run, std::uint8_t section) {
  for (PageEntry& entry : process.pages.entries(run)) remove(process, entry);
  return make_line(process, run, section);
}

LineQueue* Residency::list_of(const Line& line) {
  if (line.state != Line::State::kept && line.state != Line::State::cold) return nullptr;
  Share& share = *line.process->job.sections[line.section].share;
  return line.state == Line::State::kept ? &share.kept_lines : &share.cold_lines;
}

void Residency::keep(Process& process, const Region& part) {
  const Share& share = *process.job.sections[part.traits.section].share;
  const auto may_leave = [](Line::State state) {
    return state != Line::State::kept && state < Line::State::pinned;
  };
  for_each_local_run(process, part.range, may_leave, [&](PageRange run) {
    run = run.within(PageRange::of(run.first, process.job.pin_limit(share).beyond(share.kept)));
    if (!run.empty()) set_state(regroup(process, run, part.traits.section), Line::State::kept);
  });
}

void Residency::keep_pinned(Process& process, PageRange range) {
  while (const std::optional<PageRange> part = process.regions.first_within(range)) {
    const RegionTraits traits = process.regions.find(part->first)->traits;
    if (traits.pinned) keep(process, {*part, traits});
    range.first = part->end;
    if (range.empty()) return;
  }
}

void Residency::mark_cold(Process& process, const Region& part) {
  const auto is_cached = [](Line::State state) { return state == Line::State::cached; };
  for_each_local_run(process, part.range, is_cached, [&](PageRange run) {
    set_state(regroup(process, run, part.traits.section), Line::State::cold);
  });
}

void Residency::evict(Process& process, const Region& part, std::vector<Process*>& chosen) {
  const auto is_settled = [](Line::State state) {
    return state == Line::State::cached || state == Line::State::cold;
  };
  for_each_local_run(process, part.range, is_settled, [&](PageRange run) {
    queue({.line = regroup(process, run, part.traits.section)}, chosen);
  });
}

void Residency::restore(Process& process, const Region& part, Line::State from, Instant now) {
  const auto matches = [&](Line::State state) { return state == from; };
  for_each_local_run(process, part.range, matches, [&](PageRange run) {
    for (PageEntry& entry : process.pages.entries(run)) remove(process, entry);
    add(process, run, part.traits.section, {}, now);
  });
}

void Residency::shed_pins(const Job& job, Share& share) {
  while (share.kept > Pages{} && share.kept > job.pin_limit(share)) {
    set_state(share.kept_lines.oldest, Line::State::cold);
  }
}

}  // namespace far
