#include "policies/tuning/stretches.h"

#include <algorithm>
#include <bit>

#include "policies/phase_tracker.h"
#include "policies/tuning/profile.h"

namespace far::tuning {
namespace {

using Objects = std::span<const std::vector<double>>;

/// When nothing at all is seen, the program is waiting, and no object has been given up.
std::vector<std::size_t> eventful_epochs(Objects objects, std::size_t epochs) {
  std::vector<std::size_t> eventful;
  for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
    if (std::ranges::any_of(objects, [&](const auto& pages) { return pages[epoch] > 0; })) {
      eventful.push_back(epoch);
    }
  }
  return eventful;
}

/// For each of `epochs`, the objects in use, with pauses of up to `brief` closed.
std::vector<std::uint64_t> sets_in_use(Objects objects, std::span<const std::size_t> epochs,
                                       std::size_t brief) {
  std::vector<std::uint64_t> sets(epochs.size());
  for (std::size_t object = 0; object < objects.size(); ++object) {
    const auto pages_at = [&](std::size_t at) { return objects[object][epochs[at]]; };
    for (std::size_t first = 0; first < epochs.size(); ++first) {
      if (pages_at(first) == 0) continue;
      std::size_t last = first;
      double pages = 0;
      for (std::size_t at = first; at < epochs.size() && at <= last + brief + 1; ++at) {
        if (pages_at(at) > 0) last = at;
        pages += pages_at(at);
      }
      if (pages >= amount(PhaseTracker::kCue)) {
        for (std::size_t at = first; at <= last; ++at) sets[at] |= 1ULL << object;
      }
      first = last;
    }
  }
  return sets;
}

void append(std::vector<EpochRun>& runs, EpochRun run) {
  if (!runs.empty() && runs.back().objects == run.objects) {
    runs.back().end = run.end;
  } else {
    runs.push_back(run);
  }
}

/// A short run that brings no object of its own joins the more similar of its neighbours.
std::vector<EpochRun> merge_short(const std::vector<EpochRun>& runs, std::size_t brief) {
  std::vector<EpochRun> merged;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    EpochRun run = runs[index];
    const std::uint64_t after = index + 1 < runs.size() ? runs[index + 1].objects : 0;
    const std::uint64_t before = merged.empty() ? after : merged.back().objects;
    const bool is_short = run.end - run.first <= brief && (run.objects & ~(before | after)) == 0;
    if (is_short || run.objects == 0) {
      const bool nearer_before =
          std::popcount(run.objects ^ before) <= std::popcount(run.objects ^ after);
      run.objects = (nearer_before && before != 0) || after == 0 ? before : after;
    }
    append(merged, run);
  }
  return merged;
}

}  // namespace

std::vector<EpochRun> split_into_stretches(Objects objects, std::size_t epochs) {
  const std::vector<std::size_t> eventful = eventful_epochs(objects, epochs);
  if (eventful.empty()) return {{0, epochs, 0}};
  for (std::size_t brief = std::max<std::size_t>(3, eventful.size() / 200);; brief *= 2) {
    const std::vector<std::uint64_t> sets = sets_in_use(objects, eventful, brief);
    std::vector<EpochRun> runs;
    for (std::size_t at = 0; at < sets.size(); ++at) append(runs, {at, at + 1, sets[at]});
    runs = merge_short(runs, brief);
    if (runs.size() > kMostStretches) continue;
    for (EpochRun& run : runs) {
      run.first = run.first == 0 ? 0 : eventful[run.first];
      run.end = run.end == eventful.size() ? epochs : eventful[run.end];
    }
    return runs;
  }
}

}  // namespace far::tuning
