#include "cli/tune/recorder.h"

#include <bit>
#include <utility>

namespace far::cli {
namespace {

using Kind = shim::TraceEvent::Kind;
using tuning::amount;

constexpr std::size_t kMostEpochs = 2048;
constexpr double kEpochsInRound = 8;
/// Each probe costs the program a miss. So many at a time may take this share of its time.
constexpr double kFewestProbes = 4;
constexpr double kMostProbes = 16;
constexpr double kProbingShare = 0.1;
constexpr PageRange kEverything{PageNumber{}, PageNumber{UINT64_MAX / kPageSize}};

double seconds_of(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

}  // namespace

void Recorder::Activity::absorb(const Activity& later) {
  arrived += later.arrived;
  fresh += later.fresh;
  fetched += later.fetched;
  prefetched += later.prefetched;
  size = std::max(size, later.size);
  mapped = mapped || later.mapped;
  unmapped = unmapped || later.unmapped;
}

void Recorder::move_to(std::int64_t now) {
  const double target = std::max(now_, seconds_of(now - start_));
  while (static_cast<double>(epochs_.size()) * epoch_seconds_ <= target) {
    if (epochs_.size() == kMostEpochs) lengthen_epochs();
    epochs_.push_back(sampler_.rounds());
  }
  now_ = target;
}

void Recorder::lengthen_epochs() {
  for (auto& [object, tally] : objects_) {
    activity(object);
    for (std::size_t epoch = 0; epoch < kMostEpochs / 2; ++epoch) {
      tally.epochs[epoch] = tally.epochs[2 * epoch];
      tally.epochs[epoch].absorb(tally.epochs[2 * epoch + 1]);
    }
    tally.epochs.resize(kMostEpochs / 2);
  }
  for (std::size_t epoch = 0; epoch < kMostEpochs / 2; ++epoch) epochs_[epoch] = epochs_[2 * epoch];
  epochs_.resize(kMostEpochs / 2);
  epoch_seconds_ *= 2;
}

Recorder::Activity& Recorder::activity(std::size_t object) {
  Tally& tally = objects_[object];
  tally.epochs.resize(epochs_.size(), {.size = tally.size});
  return tally.epochs.back();
}

// An object is born at its first fault. If an eviction comes first, it was filled before the
// attach, and keeps the time at which fard last learnt of a mapping of it.
void Recorder::postpone_birth(std::size_t object) {
  tuning::Object& facts = objects_[object].facts;
  if (facts.size == 0) facts.born = now_;
}

void Recorder::fill(std::uint32_t process, PageRange range) {
  processes_[process].fill(range, [&](PageRange run, std::size_t object) {
    Activity& latest = activity(object);
    Tally& tally = objects_[object];
    tally.size += amount(run.size());
    tally.facts.size = std::max(tally.facts.size, tally.size);
    latest.size = std::max(latest.size, tally.size);
    sampler_.on_filled(process, run, object, now_);
  });
}

void Recorder::clear(std::uint32_t process, PageRange range, const PageMap::Visit& visit) {
  sampler_.on_cleared(process, range, now_);
  rows_.on_gone(process, range);
  processes_[process].clear(range, [&](PageRange run, std::size_t object) {
    activity(object);
    objects_[object].size -= amount(run.size());
    objects_[object].facts.died = now_;
    if (visit) visit(run, object);
  });
}

void Recorder::unmap(std::uint32_t process, PageRange range) {
  clear(process, range, [&](PageRange, std::size_t object) { activity(object).unmapped = true; });
  processes_[process].assign(range, 0);
}

void Recorder::map(std::uint32_t process, PageRange range, std::size_t object) {
  clear(process, range);
  processes_[process].assign(range, object);
  activity(object).mapped = true;
  postpone_birth(object);
}

void Recorder::move(std::uint32_t process, PageRange source, PageNumber target) {
  const auto moved = [&](PageRange part) {
    return PageRange::of(target + (part.first - source.first), part.size());
  };
  PageMap& pages = processes_[process];
  const std::size_t object = pages.object_at(source.first);
  std::vector<PageRange> filled;
  clear(process, source, [&](PageRange run, std::size_t) { filled.push_back(moved(run)); });
  clear(process, moved(source));
  pages.assign(moved(source), object);
  for (const PageRange run : filled) {
    const PageNumber next_chunk = run.first.rounded_down(kChunkPages) + kChunkPages;
    fill(process, run.within({run.first, next_chunk}));
    if (next_chunk < run.end) fill(process, {next_chunk, run.end});
  }
}

// A scan that goes on where it paused was in use all along, while the program waited for others.
void Recorder::bridge_pause(Tally& tally) const {
  for (auto epoch = static_cast<std::size_t>(tally.last_fetch / epoch_seconds_);
       epoch < tally.epochs.size(); ++epoch) {
    tally.epochs[epoch].arrived = std::max(tally.epochs[epoch].arrived, 1.0);
  }
}

void Recorder::arrive(const shim::TraceEvent& event) {
  const double waited = seconds_of(static_cast<std::int64_t>(event.value));
  const bool is_sample = sampler_.on_arrived(event.process, event.range, now_);
  PageMap& page_map = processes_[event.process];
  page_map.for_each_part(event.range, [&](PageRange, std::size_t part) { postpone_birth(part); });
  fill(event.process, event.range);

  const std::size_t object = page_map.object_at(event.range.first);
  const double pages = amount(event.range.size());
  Activity& latest = activity(object);
  Tally& tally = objects_[object];
  if (waited > 0) tally.last_fault = now_;
  // A prefetcher may run on into the next object, which is no sign that the program uses that one.
  if (now_ - tally.last_fault <= epoch_seconds_) latest.arrived += pages;
  if (is_sample) {
    // It says that the object is in use, and nothing of how the default config does.
    probe_cost_ += (waited - probe_cost_) / 64;
    return;
  }
  stalled_ += waited;
  tally.facts.stall += waited;
  if (event.kind == Kind::zero_filled) {
    latest.fresh += pages;
    return;
  }
  fetched_ += event.range.size();
  rows_.on_fetched(event.process, event.range, object);
  if (tally.pattern.add(event.range) && tally.pattern.stride() != 0) bridge_pause(tally);
  tally.last_fetch = now_;
  latest.fetched += pages;
  if (event.kind == Kind::prefetched) {
    latest.prefetched += pages;
  } else {
    ++tally.facts.misses;
  }
}

void Recorder::add(const shim::TraceEvent& event) {
  move_to(event.nanoseconds);
  const std::uint32_t process = event.process;
  switch (event.kind) {
    case Kind::mapped: {
      const std::uint64_t index = event.value - shim::kFirstObjectSection;
      return map(process, event.range, index < shim::ContextTable::kMostObjects ? index + 1 : 0);
    }
    case Kind::extended:
      return map(process, event.range, processes_[process].object_at(event.range.first - Pages{1}));
    case Kind::moved:
      return move(process, event.range, PageNumber{event.value});
    case Kind::discarded:
      return clear(process, event.range);
    case Kind::unmapped:
      return unmap(process, event.range);
    case Kind::forked:
      clear(static_cast<std::uint32_t>(event.value), kEverything);
      processes_[static_cast<std::uint32_t>(event.value)] = processes_[process].layout();
      return;
    case Kind::evicted: {
      // Pages from before the process attached, or from before a fork, show here first.
      fill(process, event.range);
      for (PageNumber page = event.range.first; page < event.range.end; ++page) {
        if (probed_.erase({process, page}) == 0) pushed_out_ += Pages{1};
      }
      sampler_.on_evicted(process, event.range, now_);
      rows_.on_gone(process, event.range);
      Tally& tally = objects_[processes_[process].object_at(event.range.first)];
      tally.evicted += amount(event.range.size());
      tally.written += static_cast<double>(event.value);
      return;
    }
    case Kind::row_used:
      return rows_.on_used({process, event.range.first}, std::bit_cast<shim::RowPart>(event.value));
    case Kind::row_expected:
      return rows_.on_expected({process, event.range.first});
    case Kind::missed_at:
      return;
    default:
      return arrive(event);
  }
}

std::vector<ProcessPage> Recorder::probes(std::int64_t now) {
  move_to(now);
  const double passed = now_ - std::exchange(last_probed_, now_);
  const double affordable = passed * kProbingShare / std::max(probe_cost_, 1e-9);
  std::vector<ProcessPage> pages = sampler_.advance(
      passed / epoch_seconds_ / kEpochsInRound,
      static_cast<std::size_t>(std::clamp(affordable, kFewestProbes, kMostProbes)), now_);
  probed_.insert(pages.begin(), pages.end());
  return pages;
}

std::vector<tuning::EpochRun> Recorder::find_stretches(const std::vector<std::size_t>& followed) {
  std::vector<std::vector<double>> pages;
  for (const std::size_t object : followed) {
    std::vector<double>& arrived = pages.emplace_back();
    for (const Activity& epoch : objects_[object].epochs) arrived.push_back(epoch.arrived);
  }
  return tuning::split_into_stretches(pages, epochs_.size());
}

tuning::Use Recorder::use_in(std::size_t object, tuning::EpochRun run,
                             std::size_t earlier_first) const {
  const auto sum = [&](std::size_t first, std::size_t end) {
    const std::vector<Activity>& epochs = objects_.at(object).epochs;
    Activity total;
    for (; first < std::min(end, epochs.size()); ++first) total.absorb(epochs[first]);
    return total;
  };
  // A stretch's edges are a little blurred. A mapping marks its start only if the stretch before
  // had none to be mistaken for it.
  constexpr std::size_t kBlur = 2;
  const std::size_t edge = run.first - std::min(run.first, kBlur);
  const Activity before = sum(earlier_first + kBlur, edge);
  const Activity at_start = sum(edge, run.first + kBlur);
  const Activity during = sum(run.first, run.end);
  const std::size_t inside = std::min(run.first + kBlur, run.end - 1);
  return {.size = sum(inside, run.end).size,
          .active = during.arrived > 0,
          .allocated = at_start.mapped && !before.mapped,
          .freed = at_start.unmapped && !before.unmapped,
          .fresh = during.fresh,
          .prefetched = during.fetched > 0 ? during.prefetched / during.fetched : 0};
}

void Recorder::finish(std::int64_t now, const std::function<tuning::Object(std::size_t)>& describe,
                      tuning::Profile& profile) {
  move_to(now);
  for (const auto& [process, pages] : processes_) clear(process, kEverything);
  profile.seconds = now_;

  std::vector<std::size_t> order;
  for (const auto& [object, tally] : objects_) {
    activity(object);
    if (tally.facts.size > 0) order.push_back(object);
  }
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t object) { return objects_[object].facts.stall; });
  std::vector<std::size_t> followed;
  for (const std::size_t object : order) {
    const Tally& tally = objects_[object];
    const tuning::Object named = object == 0 ? tuning::Object{} : describe(object - 1);
    tuning::Object& facts = profile.objects.emplace_back(tally.facts);
    facts.context = named.context;
    facts.calls = named.calls;
    facts.section = named.section;
    facts.min_size = named.min_size;
    facts.rival_allocations = named.rival_allocations;
    facts.written = tally.evicted > 0 ? tally.written / tally.evicted : 0;
    facts.stride = tally.pattern.stride();
    facts.lines = tally.pattern.lines();
    facts.rows = rows_.use_of(object);
    const bool matters = facts.size >= amount(profile.budget) / 32 || facts.stall > stalled_ / 50;
    if (object != 0 && matters && followed.size() < tuning::kMostFollowedObjects) {
      followed.push_back(object);
    }
  }

  const std::vector<tuning::EpochRun> runs = find_stretches(followed);
  epochs_.push_back(sampler_.rounds());
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const tuning::EpochRun run = runs[index];
    const Sampler::Window window{static_cast<double>(run.first) * epoch_seconds_,
                                 static_cast<double>(run.end) * epoch_seconds_,
                                 epochs_[run.end] - epochs_[run.first]};
    tuning::Stretch& stretch = profile.stretches.emplace_back();
    stretch.start = window.start;
    stretch.end = std::min(window.end, now_);
    for (std::size_t number = 0; number < order.size(); ++number) {
      tuning::Use use = use_in(order[number], run, runs[index == 0 ? 0 : index - 1].first);
      const auto bit =
          static_cast<std::size_t>(std::ranges::find(followed, order[number]) - followed.begin());
      if (bit < followed.size()) use.active = (run.objects >> bit & 1U) != 0;
      use.object = number;
      if (use.active) use.footprint = sampler_.footprint(order[number], use.size, window);
      if (use.size > 0 || use.freed) stretch.uses.push_back(use);
    }
  }
}

}  // namespace far::cli
