#include "client/pager/hint_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "client/pager/hint_runner.h"
#include "client/pager/limits.h"

namespace far {
namespace {

using Kind = shim::Hint::Kind;

/// A step is a hint that becomes an errand. Changing a region costs several.
constexpr std::int64_t kStepsInPoll = 512;
constexpr std::int64_t kStepsOfRegion = 8;
constexpr std::int64_t kStepsBeforeEvent = shim::HintRing::kCapacity * (1 + kStepsOfRegion);
/// Hints split no region beyond this, which leaves most records for the program's mappings.
constexpr std::size_t kMostRegionsToSplit = 65536;

RegionTraits with_hint(RegionTraits traits, Kind kind) {
  if (kind == Kind::keep_local || kind == Kind::stop_keeping)
    traits.pinned = kind == Kind::keep_local;
  if (kind == Kind::normal) traits.pattern = Pattern::unknown;
  if (kind == Kind::sequential) traits.pattern = Pattern::sequential;
  if (kind == Kind::random) traits.pattern = Pattern::random;
  return traits;
}

bool may_split(Context& context, Process& process) {
  settle_bill(context, process);
  // Half of the user's limit is left for mappings, which would otherwise stay local.
  const std::uint64_t room = process.job.account.room(Resource::regions);
  return process.regions.size() + 2 <= std::min<std::uint64_t>(kMostRegionsToSplit, room);
}

/// Returns false if it ran out of steps.
bool retag(Context& context, Process& process, const shim::Hint& hint, std::int64_t& steps) {
  const PageRange range = hint.range.within(kUserSpace);
  PageNumber& next = process.hints.applied_up_to;
  if (hint.kind == Kind::keep_local) process.mirror.edit()->has_pins = true;
  for (next = std::max(next, range.first); next < range.end;) {
    const std::optional<PageRange> part = process.regions.first_within({next, range.end});
    if (!part) break;
    if (steps <= 0) return false;
    steps -= kStepsOfRegion;
    next = part->end;
    const Region region = *process.regions.find(part->first);
    const RegionTraits traits = with_hint(region.traits, hint.kind);
    PageRange changed = *part;
    if (traits != region.traits) {
      if (region.range != changed && !may_split(context, process)) {
        // An undoing that went too far costs only time; one that was lost would last.
        if (hint.kind != Kind::stop_keeping && hint.kind != Kind::normal) continue;
        changed = region.range;
      }
      process.regions.retag({changed, traits});
    } else if (hint.kind != Kind::keep_local) {
      continue;
    }
    if (hint.kind == Kind::keep_local || hint.kind == Kind::stop_keeping)
      follow_pins(context, process, changed);
  }
  return true;
}

void take_letters(Process& process, const shim::Hint& hint) {
  std::array<char, sizeof hint.range + 1> letters{};
  std::memcpy(letters.data(), &hint.range, sizeof hint.range);
  std::string& name = process.hints.phase_name;
  name += std::string_view(letters.data()).substr(0, shim::kLongestPhaseName - name.size());
  if (hint.kind != Kind::phase) return;
  process.job.marked_phase = std::exchange(name, {});
  ++process.job.phase_marks;
  log::debug(R"(job "{}" marks the phase "{}")", process.job.name, process.job.marked_phase);
}

/// The program goes on at once, and may write there or map something else. So this acts only where
/// the table is sure to describe what the program gave up.
void drop_remote_pages(Context& context, Process& process, PageRange range, std::int64_t& steps) {
  steps -= kStepsOfRegion;
  if (process.hints.outdated > 0 || process.is_behind() || process.has_displaced ||
      !process.space->check_quiet().ok()) {
    return;
  }
  process.pages.for_each(range.within(kUserSpace), [&](PageRange part, std::span<PageEntry>) {
    steps -= kStepsOfRegion;
    context.release_slots(process, part, &PageEntry::absent);
  });
}

bool apply(Context& context, Process& process, const shim::Hint& hint, std::int64_t& steps) {
  switch (hint.kind) {
    case Kind::fetch:
      fetch_ahead(context, process, hint.range);
      return true;
    case Kind::evict:
      send_away_now(context, process, hint.range);
      return true;
    case Kind::cold:
      send_away_first(context, process, hint.range);
      return true;
    case Kind::discard:
      drop_remote_pages(context, process, hint.range, steps);
      send_away_first(context, process, hint.range);
      return true;
    case Kind::keep_local:
    case Kind::stop_keeping:
    case Kind::normal:
    case Kind::sequential:
    case Kind::random:
      return retag(context, process, hint, steps);
    case Kind::name_part:
    case Kind::phase:
      take_letters(process, hint);
      return true;
    default:
      return true;
  }
}

void take(Context& context, Process& process, std::int64_t steps) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  channel->hints.listen();
  for (; steps > 0; --steps) {
    const std::optional<shim::Hint> hint = channel->hints.front();
    order_stores();
    if (!hint || !apply(context, process, *hint, steps)) return;
    // Only now, so that the next daemon repeats a hint that this one did not finish.
    order_stores();
    channel->hints.pop();
    process.hints.applied_up_to = {};
    if (process.hints.outdated > 0) --process.hints.outdated;
  }
}

struct Holding {
  Pages budget;
  Pages local;
  Pages pinned;
  Pages pin_limit;
};

void publish(shim::Figures& figures, const Job& job, const Holding& holding,
             const SectionCounters& counters) {
  const auto set = [](std::atomic<std::uint64_t>& figure, std::uint64_t value) {
    figure.store(value, std::memory_order_relaxed);
  };
  set(figures.budget_bytes, to_bytes(std::min(holding.budget, job.budget)).count);
  set(figures.local_bytes, to_bytes(holding.local).count);
  set(figures.kept_local_bytes, to_bytes(holding.pinned).count);
  set(figures.pin_limit_bytes, to_bytes(std::min(holding.pin_limit, job.budget)).count);
  set(figures.faults, counters.faults);
  set(figures.remote_faults, counters.remote_faults);
  set(figures.fetched_bytes, to_bytes(counters.fetched).count);
  set(figures.prefetched_bytes, to_bytes(counters.prefetched).count);
  set(figures.written_bytes, to_bytes(counters.written).count);
  set(figures.evicted_bytes, to_bytes(counters.evicted).count);
  set(figures.stall_nanoseconds, std::chrono::nanoseconds(counters.stall).count());
  set(figures.phases, job.phase_marks);
}

}  // namespace

bool has_hints(const Process& process) {
  const shim::Channel* channel = process.channel();
  return channel != nullptr && channel->hints.front();
}

void take_hints(Context& context, Process& process) { take(context, process, kStepsInPoll); }

void take_hints_before_event(Context& context, Process& process) {
  take(context, process, kStepsBeforeEvent);
  outdate_discards(process);
  // The errands of a pinned mapping that moves would look for it in its old place.
  if (std::ranges::count(process.mirror.journal(), UserfaultMessage::Kind::remap,
                         &UserfaultMessage::kind) > 0) {
    process.hints.pin_limit_seen = {};
  }
}

void outdate_discards(Process& process) {
  if (const shim::Channel* channel = process.channel()) {
    process.hints.outdated = channel->hints.size();
  }
}

void publish_figures(const Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  const Job& job = process.job;
  SectionCounters total;
  for (std::size_t index = 0; index < job.sections.size(); ++index) {
    const Section& section = job.sections[index];
    const Share& share = *section.share;
    publish(channel->section_figures.at(index), job,
            {share.limit, section.local(), section.kept, job.pin_limit(share)}, section.counters);
    total += section.counters;
  }
  Holding whole{.budget = job.budget, .local = job.resident()};
  for (const Share& share : job.shares) {
    whole.pinned += share.kept;
    whole.pin_limit += job.pin_limit(share);
  }
  publish(channel->job_figures, job, whole, total);
}

}  // namespace far
