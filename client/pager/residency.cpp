#include "client/pager/residency.h"

#include <algorithm>

namespace far {
namespace {

/// Adopted pages have no history, so they are kept in lines of a middling size.
constexpr Pages kAdoptedLine{64};
constexpr std::uint64_t kDemandMemory = 16384;

/// Room kept free. Evicting this much at once spreads the cost of waking the evictor thinly.
Pages slack_of(const Share& share) { return std::min(share.limit / 16, Pages{384}); }

/// The section that holds the most for each of its recent faults, among those above a floor.
Section* least_deserving(Job& job, const Share& share) {
  const Pages floor = share.limit / (job.sections.size() * 16);
  const auto is_worse = [&](const Section& one, const Section& other) {
    if ((one.cached > floor) != (other.cached > floor)) return one.cached > floor;
    return one.cached * (other.demand + 1) > other.cached * (one.demand + 1);
  };
  Section* worst = nullptr;
  for (Section& section : job.sections) {
    if (section.share != &share || section.cached == Pages{}) continue;
    if (worst == nullptr || is_worse(section, *worst)) worst = &section;
  }
  return worst;
}

void age_demand(Job& job) {
  if (std::ranges::max_element(job.sections, {}, &Section::demand)->demand < kDemandMemory) {
    return;
  }
  for (Section& section : job.sections) section.demand /= 2;
}

std::uint64_t key_of(const Line& line, const Section& home) {
  // Relatives have the same addresses, and would otherwise fight over the same sets.
  constexpr std::uint64_t kProcessSpread = 2654435761;
  return line.first.index / home.config.line.count + line.process->id * kProcessSpread;
}

/// Calls `visit` for each part of `range` between multiples of `unit`.
template <typename Visit>
void for_each_piece(PageRange range, Pages unit, Visit visit) {
  while (!range.empty()) {
    const PageRange piece = range.within(PageRange::of(range.first.rounded_down(unit), unit));
    visit(piece);
    range.first = piece.end;
  }
}

}  // namespace

LineId Residency::make_line(Process& process, PageRange range, std::uint8_t section) {
  if (free_.empty()) {
    free_.push_back(static_cast<LineId>(lines_.size()));
    lines_.emplace_back();
  }
  const LineId id = free_.back();
  free_.pop_back();
  ++process.lines;
  const auto pages = static_cast<std::uint16_t>(range.size().count);
  lines_[id] = Line{
      .process = &process, .first = range.first, .span = pages, .section = section, .pages = pages};
  for (PageEntry& entry : process.pages.entries(range)) {
    if (entry.slot != Slot::none) process.remote -= Pages{1};
    entry.set_local(id);
  }
  return id;
}

void Residency::add(Process& process, PageRange range, std::uint8_t section, Arrival arrival,
                    Instant now) {
  const Section& home = process.job.sections[section];
  for_each_piece(range, home.merges_lines() ? kChunkPages : home.config.line, [&](PageRange piece) {
    const LineId id = make_line(process, piece, section);
    lines_[id].ahead = arrival.prefetched;
    if (process.homing) {
      set_state(id, Line::State::surplus);
      return process.victims.push_back(id);
    }
    set_state(id, Line::State::cached);
    arrival.key = key_of(lines_[id], home);
    arrival.size = piece.size();
    home.cache->insert(id, arrival, now);
  });
  if (process.record.has_pins) keep_pinned(process, range);
}

void Residency::reshape(Section& section, Instant now) {
  if (section.config.ways == 0) return;
  const std::unique_ptr<LineCache> old =
      std::exchange(section.cache, make_line_cache(section.config, section.share->limit));
  while (const std::optional<Victim> coldest = old->take_coldest()) {
    const Line& line = lines_[coldest->line];
    section.cache->insert(coldest->line, {.key = key_of(line, section), .size = Pages{line.span}},
                          now);
  }
}

void Residency::adopt(Process& process, PageRange range, Instant now) {
  for (const Region& region : process.regions.within(range)) {
    const std::uint8_t section = region.traits.section;
    const Section& home = process.job.sections[section];
    const Pages unit = region.range.size() == kChunkPages && home.share->limit >= kChunkPages * 16
                           ? kChunkPages
                           : std::max(kAdoptedLine, home.config.line);
    for_each_piece(region.range, unit, [&](PageRange piece) {
      if (piece.size() <= home.share->room()) {
        add(process, piece, section, {}, now);
        return;
      }
      const LineId id = make_line(process, piece, section);
      set_state(id, Line::State::surplus);
      process.victims.push_back(id);
    });
  }
  if (process.record.has_pins) keep_pinned(process, range);
  process.job.note_peak();
}

void Residency::remove(Process& process, PageEntry& entry) {
  const LineId id = entry.line();
  Line& line = lines_[id];
  entry.set_absent(line.ghost);
  if (entry.slot != Slot::none) process.remote += Pages{1};
  count(line, Pages{1}, false);
  --line.pages;
  if (line.pages == 0 && line.state == Line::State::cached) {
    process.job.sections[line.section].cache->erase(id);
    free_if_empty(id);
  } else if (line.pages == 0 && list_of(line) != nullptr) {
    set_state(id, Line::State::free);
    free_if_empty(id);
  }
}

Pages* Residency::counter_of(const Line& line) {
  Section& section = line.process->job.sections[line.section];
  switch (line.state) {
    case Line::State::cached:
      return &section.cached;
    case Line::State::kept:
      return &section.kept;
    case Line::State::cold:
      return &section.cold;
    case Line::State::leaving:
      return &section.share->leaving;
    case Line::State::pinned:
      return &line.process->stuck_pinned;
    case Line::State::locked:
      return &line.process->stuck_locked;
    case Line::State::read_only:
      return &line.process->stuck_read_only;
    default:
      return nullptr;
  }
}

void Residency::count(const Line& line, Pages pages, bool adding) {
  const auto adjust = [&](Pages& total) { total = adding ? total + pages : total - pages; };
  if (Pages* counter = counter_of(line)) adjust(*counter);
  Share& share = *line.process->job.sections[line.section].share;
  if (line.state >= Line::State::cached && line.state <= Line::State::leaving) adjust(share.used);
  if (line.state == Line::State::kept) adjust(share.kept);
}

void Residency::set_state(LineId id, Line::State state) {
  Line& line = lines_[id];
  count(line, Pages{line.pages}, false);
  if (LineQueue* list = list_of(line)) listed_.remove(*list, id);
  line.state = state;
  if (LineQueue* list = list_of(line)) listed_.push(*list, id, {});
  count(line, Pages{line.pages}, true);
}

bool Residency::free_if_empty(LineId line) {
  if (lines_[line].pages != 0) return false;
  lines_[line].state = Line::State::free;
  --lines_[line].process->lines;
  free_.push_back(line);
  return true;
}

void Residency::queue(Victim victim, std::vector<Process*>& chosen) {
  Line& line = lines_[victim.line];
  Process& process = *line.process;
  line.ghost = victim.ghost;
  set_state(victim.line, process.evicts() ? Line::State::leaving : Line::State::surplus);
  if (process.victims.empty()) chosen.push_back(&process);
  process.victims.push_back(victim.line);
}

void Residency::make_room(Job& job, Share& share, std::vector<Process*>& chosen) {
  const Pages slack = slack_of(share);
  const Pages wanted = std::min(share.wanted, std::max(share.limit / 2, kChunkPages));
  // Room that is withheld for another share's fetches may be long in coming.
  const bool is_held_up =
      share.faults_wait &&
      std::ranges::all_of(job.shares, [](const Share& any) { return any.leaving == Pages{}; });
  const Pages usable = share.limit.beyond(is_held_up ? share.withheld : Pages{});
  const auto short_of = [&](Pages spare) {
    return share.used - share.leaving + wanted + spare > usable;
  };
  share.exhausted = false;
  shed_pins(job, share);
  if (!short_of(slack / 8)) return;
  age_demand(job);
  while (short_of(slack) && !share.cold_lines.empty()) queue({share.cold_lines.oldest}, chosen);
  while (short_of(slack)) {
    Section* section = least_deserving(job, share);
    const std::optional<Victim> victim =
        section == nullptr ? std::nullopt : section->cache->take_coldest();
    if (!victim) {
      share.exhausted = share.leaving == Pages{};
      return;
    }
    queue(*victim, chosen);
  }
}

bool Residency::choose_victims(Job& job, Instant now, std::vector<Process*>& chosen) {
  if (job.record.recalled) return false;
  bool more_to_come = false;
  for (Section& section : job.sections) {
    while (const std::optional<Victim> victim = section.cache->take_displaced(now)) {
      queue(*victim, chosen);
    }
    more_to_come = more_to_come || section.cache->has_displaced();
  }
  for (Share& share : job.shares) make_room(job, share, chosen);
  return more_to_come;
}

}  // namespace far
