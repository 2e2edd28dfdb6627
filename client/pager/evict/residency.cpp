#include "client/pager/evict/residency.h"

namespace far {
namespace {

/// Adopted pages have no history, so they are kept in lines of a middling size.
constexpr Pages kAdoptedLine{64};

Section& section_of(const Line& line) { return line.process->job.sections[line.section]; }

std::uint64_t key_of(const Line& line) {
  // Relatives have the same addresses, and would otherwise fight over the same sets.
  constexpr std::uint64_t kProcessSpread = 2654435761;
  return line.first.index / section_of(line).config.line.count + line.process->id * kProcessSpread;
}

}  // namespace

LineId Residency::make_line(Process& process, PageRange range, std::uint8_t section) {
  if (free_.empty()) {
    free_.push_back(static_cast<LineId>(lines_.size()));
    lines_.emplace_back();
  }
  const LineId id = free_.back();
  free_.pop_back();
  ++process.state<State>().tally.lines;
  const auto pages = static_cast<std::uint16_t>(range.size().count);
  lines_[id] = Line{
      .process = &process, .first = range.first, .span = pages, .section = section, .pages = pages};
  for (PageEntry& entry : process.pages.entries(range)) process.pages.on_arrived(entry, id);
  return id;
}

void Residency::add(Process& process, PageRange range, std::uint8_t section, Arrival arrival) {
  const Section& home = process.job.sections[section];
  for_each_piece(range, home.merges_lines() ? kChunkPages : home.config.line, [&](PageRange piece) {
    const LineId id = make_line(process, piece, section);
    lines_[id].ahead = arrival.prefetched;
    if (process.fence.is_coming_home()) return queue({id}, false);
    set_state(id, Line::State::cached);
    arrival.key = key_of(lines_[id]);
    arrival.size = piece.size();
    home.cache_->insert(id, arrival, now_);
  });
  if (process.record.has_kept_local) keep_marked(process, range);
}

void Residency::adopt(Process& process, PageRange range) {
  if (process.job.sampler) process.job.sampler->on_filled(process.id, range, now_);
  for (const Region& region : process.regions.within(range)) {
    const std::uint8_t section = region.traits.section;
    const Section& home = process.job.sections[section];
    const Pages unit = region.range.size() == kChunkPages && home.share.limit() >= kChunkPages * 16
                           ? kChunkPages
                           : std::max(kAdoptedLine, home.config.line);
    for_each_piece(region.range, unit, [&](PageRange piece) {
      if (piece.size() <= home.share.room()) return add(process, piece, section, {});
      queue({make_line(process, piece, section)}, false);
    });
  }
  if (process.record.has_kept_local) keep_marked(process, range);
  process.job.note_peak();
}

void Residency::keep_marked(Process& process, PageRange range) {
  using enum Line::State;
  while (!range.empty()) {
    const std::optional<Region> part = process.regions.first_within(range);
    if (!part) return;
    if (part->traits.kept_local)
      regroup(process, *part, {cached, cold, leaving, surplus}, kept_local);
    range.first = part->range.end;
  }
}

void Residency::regroup(Process& process, const Region& part,
                        std::initializer_list<Line::State> from, Line::State to) {
  const std::uint8_t section = part.traits.section;
  const Share& share = process.job.sections[section].share;
  const auto is_wanted = [&](const PageEntry& entry) {
    return entry.local() && std::ranges::count(from, Line::State{lines_[entry.line()].state}) > 0;
  };
  for_each_run(part.range, process.pages.entries(part.range), is_wanted, [&](PageRange run) {
    if (to == Line::State::kept_local) {
      const Pages allowed = process.job.keep_limit(share).beyond(share.kept_local());
      run = run.within(PageRange::of(run.first, allowed));
      if (run.empty()) return;
    }
    for (PageEntry& entry : process.pages.entries(run)) remove(process, entry);
    if (to == Line::State::cached) return add(process, run, section, {});
    const LineId id = make_line(process, run, section);
    to == Line::State::leaving ? queue({id}) : set_state(id, to);
  });
}

void Residency::remove(Process& process, PageEntry& entry) {
  const LineId id = entry.line();
  Line& line = lines_[id];
  process.pages.on_left(entry, line.ghost);
  count(line, Pages{1}, false);
  // A line that is queued, or in a task, is freed when its turn comes.
  if (--line.pages > 0 || line.state >= Line::State::leaving) return;
  if (line.state == Line::State::cached) section_of(line).cache_->erase(id);
  free_if_empty(id);
}

void Residency::clear(Process& process, PageRange range) {
  process.pages.for_each(range, [&](PageRange, std::span<PageEntry> entries) {
    for (PageEntry& entry : entries) {
      if (entry.local()) remove(process, entry);
      entry.set_absent(Ghost::none);
    }
  });
}

void Residency::on_passed(Process& process, PageRange range, std::uint8_t section) {
  Section& home = process.job.sections[section];
  for (PageNumber page = range.first; page < range.end; ++page) {
    const PageEntry* entry = process.pages.find(page);
    if (entry == nullptr) return;
    if (!entry->local()) continue;
    Line& line = lines_[entry->line()];
    if (line.ahead) home.counters.prefetch_used += Pages{line.pages};
    line.ahead = false;
    if (line.section == section) home.cache_->on_passed(entry->line());
    page = line.range().end - Pages{1};
  }
}

void Residency::on_finished(Process& process, PageRange chunk, std::uint8_t section) {
  on_passed(process, chunk, section);
  const auto may_join = [&](const PageEntry& entry) {
    return entry.local() && lines_[entry.line()].state == Line::State::cached &&
           lines_[entry.line()].section == section;
  };
  const std::span<PageEntry> entries = process.pages.entries(chunk);
  std::array<LineId, kChunkPages.count> found{};
  std::size_t count = 0;
  for (const PageEntry& entry : entries) {
    if (may_join(entry) && (count == 0 || found[count - 1] != entry.line()))
      found[count++] = entry.line();
  }
  std::span<LineId> parts = std::span(found).first(count);
  std::ranges::sort(parts);
  parts = parts.first(count - std::ranges::unique(parts).size());
  if (parts.size() < 2 || !process.job.sections[section].cache_->join(parts)) return;

  for (PageEntry& entry : entries) {
    if (may_join(entry)) entry.set_line(parts.front());
  }
  Line& whole = lines_[parts.front()];
  PageRange range = whole.range();
  for (const LineId id : parts.subspan(1)) {
    range = hull_of(range, lines_[id].range());
    whole.pages += lines_[id].pages;
    lines_[id].pages = 0;
    free_if_empty(id);
  }
  whole.first = range.first;
  whole.span = range.size().count;
}

void Residency::reshape(Job& job) {
  for (Section& section : job.sections) {
    if (section.config.ways == 0) continue;
    const std::unique_ptr<LineCache> old =
        std::exchange(section.cache_, make_line_cache(section.config, section.share.limit()));
    while (const std::optional<Victim> coldest = old->take_coldest()) {
      const Line& line = lines_[coldest->line];
      section.cache_->insert(coldest->line, {.key = key_of(line), .size = Pages{line.span}}, now_);
    }
  }
}

Pages* Residency::counter_of(const Line& line) {
  switch (line.state) {
    case Line::State::cached:
      return &section_of(line).cached_;
    case Line::State::kept_local:
      return &section_of(line).kept_local_;
    case Line::State::cold:
      return &section_of(line).cold_;
    case Line::State::leaving:
      return &section_of(line).share.leaving_;
    case Line::State::pinned:
      return &line.process->state<State>().tally.pinned;
    case Line::State::locked:
      return &line.process->state<State>().tally.locked;
    case Line::State::read_only:
      return &line.process->state<State>().tally.read_only;
    case Line::State::unplaced:
      return &line.process->state<State>().tally.unplaced;
    default:
      return nullptr;
  }
}

LineQueue* Residency::list_of(const Line& line) {
  if (line.state == Line::State::kept_local) return &section_of(line).share.kept_lines_;
  return line.state == Line::State::cold ? &section_of(line).share.cold_lines_ : nullptr;
}

void Residency::count(const Line& line, Pages pages, bool adding) {
  const auto adjust = [&](Pages& total) { total = adding ? total + pages : total - pages; };
  if (Pages* counter = counter_of(line)) adjust(*counter);
  Share& share = section_of(line).share;
  if (line.state >= Line::State::cached && line.state <= Line::State::leaving) adjust(share.local_);
  if (line.state == Line::State::kept_local) adjust(share.kept_local_);
}

void Residency::set_state(LineId id, Line::State state) {
  Line& line = lines_[id];
  count(line, Pages{line.pages}, false);
  if (LineQueue* list = list_of(line)) listed_.remove(*list, id);
  line.state = state;
  if (LineQueue* list = list_of(line)) listed_.push(*list, id, {});
  count(line, Pages{line.pages}, true);
}

bool Residency::free_if_empty(LineId id) {
  if (lines_[id].pages != 0) return false;
  set_state(id, Line::State::free);
  --lines_[id].process->state<State>().tally.lines;
  free_.push_back(id);
  return true;
}

}  // namespace far
