// The part of Residency that chooses lines to leave, and keeps them in order until they have.

#include "client/pager/evict/residency.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using shim::Outcome;

constexpr std::uint64_t kDemandMemory = 16384;
/// Room kept free, for the misses that come while the evictor is at work.
constexpr Pages kMostSlack{384};
constexpr Pages kSmallBatch{24};
constexpr Duration kDisplacedRetry = 500us;
constexpr Duration kStuckRetry = 500ms;
constexpr Pages kMostStuckRetried{2048};

}  // namespace

Instant Residency::choose_victims(Job& job, Batches batches) {
  if (job.record.recalled) return kNever;
  Instant due = kNever;
  for (const Section& section : job.sections) {
    while (const std::optional<Victim> victim = section.cache_->take_displaced(now_))
      queue(*victim);
    if (section.cache_->has_displaced()) due = now_ + kDisplacedRetry;
  }
  for (Share& share : job.shares) make_room(job, share, batches);
  return due;
}

void Residency::make_room(Job& job, Share& share, Batches batches) {
  // A smaller budget may have no room for all that was kept local.
  while (share.kept_local_ > Pages{} && share.kept_local_ > job.keep_limit(share)) {
    set_state(share.kept_lines_.oldest, Line::State::cold);
  }
  const Pages slack = std::min(share.limit_ / (batches == Batches::small ? 64 : 32), kMostSlack);
  const Pages wanted = std::min(share.wanted_, std::max(share.limit_ / 2, kChunkPages));
  // Room that is withheld for another share's fetches may be long in coming.
  const bool is_held_up =
      share.faults_wait_ &&
      std::ranges::all_of(job.shares, [](const Share& any) { return any.leaving_ == Pages{}; });
  const Pages usable = share.limit_.beyond(is_held_up ? share.withheld_ : Pages{});
  const auto short_of = [&](Pages spare) {
    return share.used() - share.leaving_ + wanted + spare > usable;
  };
  share.exhausted_ = false;
  const Pages batch = std::min(slack * 3 / 4, batches == Batches::small ? kSmallBatch : slack);
  if (!short_of(slack - batch)) return;
  if (std::ranges::max_element(job.sections, {}, &Section::demand_)->demand_ >= kDemandMemory) {
    for (Section& section : job.sections) section.demand_ /= 2;
  }
  while (short_of(slack) && !share.cold_lines_.empty()) queue({share.cold_lines_.oldest});
  while (short_of(slack)) {
    Section* section = least_deserving(job, share);
    const auto victim = section == nullptr ? std::nullopt : section->cache_->take_coldest();
    if (!victim) {
      share.exhausted_ = share.leaving_ == Pages{};
      return;
    }
    queue(*victim);
  }
}

/// The section that holds the most for each of its recent faults, among those above a floor.
Section* Residency::least_deserving(Job& job, const Share& share) {
  const Pages floor = share.limit_ / (job.sections.size() * 16);
  const auto is_worse = [&](const Section& one, const Section& other) {
    if ((one.cached_ > floor) != (other.cached_ > floor)) return one.cached_ > floor;
    return one.cached_ * (other.demand_ + 1) > other.cached_ * (one.demand_ + 1);
  };
  Section* worst = nullptr;
  for (Section& section : job.sections) {
    if (&section.share != &share || section.cached_ == Pages{}) continue;
    if (worst == nullptr || is_worse(section, *worst)) worst = &section;
  }
  return worst;
}

void Residency::queue(Victim victim, bool is_counted) {
  Process& process = *lines_[victim.line].process;
  lines_[victim.line].ghost = victim.ghost;
  const bool counts = is_counted && process.fence.may_evict();
  set_state(victim.line, counts ? Line::State::leaving : Line::State::surplus);
  process.state<State>().victims.push_back(victim.line);
  process.activate();
}

void Residency::set_stuck(LineId line, Line::State cause) {
  set_state(line, cause);
  lines_[line].process->state<State>().stuck.push_back(line);
}

std::optional<LineId> Residency::take_victim(Process& process, Pages most) {
  for (auto& victims = process.state<State>().victims; !victims.empty();) {
    const LineId id = victims.front();
    const Line& line = lines_[id];
    // What left such a range could never come back.
    const bool must_stay = process.is_undecidable(line.range());
    if (!must_stay && Pages{line.pages} > most) break;
    victims.pop_front();
    if (free_if_empty(id)) continue;
    if (!must_stay) return id;
    set_stuck(id, Line::State::undecidable);
  }
  return {};
}

void Residency::note_refusal(LineId line, Outcome outcome) {
  lines_[line].refusal = std::clamp(outcome, Outcome{lines_[line].refusal}, Outcome::read_only);
}

void Residency::return_victim(LineId id) {
  Line& line = lines_[id];
  auto& state = line.process->state<State>();
  // If one stuck line has come free, so have others.
  if (line.pages == 0 && line.state >= Line::State::pinned) state.next_retry = {};
  if (free_if_empty(id)) return;
  const Outcome refusal = line.refusal;
  line.refusal = Outcome::untried;
  if (refusal == Outcome::untried || (refusal == Outcome::busy && !line.unshared)) {
    line.unshared = line.unshared || refusal == Outcome::busy;
    // Unsharing copied its pages. Were it to wait its turn, a child would copy all that it
    // inherited.
    return state.victims.push_front(id);
  }
  if (refusal == Outcome::busy) return set_stuck(id, Line::State::pinned);
  set_stuck(id, refusal == Outcome::locked ? Line::State::locked : Line::State::read_only);
}

LineId Residency::split(LineId victim, PageRange run) {
  Process& process = *lines_[victim].process;
  for (PageEntry& entry : process.pages.entries(run)) remove(process, entry);
  return make_line(process, run, lines_[victim].section);
}

void Residency::write_off(Process& process, std::span<const LineId> in_task) {
  const auto stop_counting = [&](LineId id) {
    if (lines_[id].state == Line::State::leaving) set_state(id, Line::State::surplus);
  };
  std::ranges::for_each(in_task, stop_counting);
  std::ranges::for_each(process.state<State>().victims, stop_counting);
}

void Residency::retry_stuck(Process& process) {
  auto& [tally, victims, stuck, next_retry] = process.state<State>();
  if (stuck.empty() || now_ < next_retry) return;
  next_retry = now_ + kStuckRetry;
  for (Pages retried; !stuck.empty() && retried < kMostStuckRetried; stuck.pop_front()) {
    retried += Pages{lines_[stuck.front()].pages};
    victims.push_back(stuck.front());
  }
}

void Residency::forget(Process& process) {
  for (const LineId id : std::exchange(process.state<State>().victims, {})) free_if_empty(id);
  for (const LineId id : std::exchange(process.state<State>().stuck, {})) free_if_empty(id);
}

}  // namespace far
