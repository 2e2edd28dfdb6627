#include "cli/tune/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <utility>

namespace far::cli {
namespace {

constexpr std::size_t kMostOfAnObject = 192;
constexpr std::size_t kFewestOfAnObject = 8;
constexpr std::size_t kMostInAll = 4096;
/// A turn's place in the round is the top of its hash.
constexpr int kTurnBits = 48;

std::uint64_t hash_of(ProcessPage page) {
  std::uint64_t bits = page.page.index ^ std::uint64_t{page.process} << 44U;
  for (int step = 0; step < 3; ++step) bits = (bits ^ bits >> 31U) * 0x9e3779b97f4a7c15ULL;
  return bits ^ bits >> 31U;
}

double place_in_round(std::uint64_t hash) {
  return std::ldexp(static_cast<double>(hash >> (64 - kTurnBits)), -kTurnBits);
}

}  // namespace

void Sampler::on_filled(std::uint32_t process, PageRange range, std::size_t object, double now) {
  OfObject& of_object = objects_[object];
  for (ProcessPage at{process, range.first}; at.page < range.end; ++at.page) {
    if (std::countr_zero(hash_of(at)) < of_object.level) continue;
    samples_[at] = {.object = object};
    turns_[hash_of(at)] = at;
    const std::size_t most = samples_.size() > kMostInAll ? kFewestOfAnObject : kMostOfAnObject;
    if (++of_object.samples > most) thin(object, now);
  }
}

void Sampler::thin(std::size_t object, double now) {
  const int level = ++objects_[object].level;
  for (auto at = samples_.begin(); at != samples_.end();) {
    const bool goes = at->second.object == object && std::countr_zero(hash_of(at->first)) < level;
    at = goes ? drop(at, now) : std::next(at);
  }
}

Sampler::Samples::iterator Sampler::drop(Samples::iterator sample, double now) {
  end_watch(*sample, now, false);
  --objects_[sample->second.object].samples;
  turns_.erase(hash_of(sample->first));
  return samples_.erase(sample);
}

void Sampler::start_watch(Sample& sample, double now) {
  if (sample.watched_since) return;
  OfObject& of_object = objects_[sample.object];
  ++of_object.watched;
  sample.watched_since = {now, of_object.uses};
}

void Sampler::end_watch(Samples::value_type& sample, double now, bool in_use) {
  const std::optional<Moment> start = std::exchange(sample.second.watched_since, {});
  if (!start) return;
  OfObject& of_object = objects_[sample.second.object];
  if (in_use) of_object.uses += 1 / static_cast<double>(of_object.watched);
  --of_object.watched;
  of_object.watches.push_back({hash_of(sample.first), *start, {now, of_object.uses}, in_use});
}

void Sampler::on_cleared(std::uint32_t process, PageRange range, double now) {
  const auto end = samples_.lower_bound({process, range.end});
  for (auto at = samples_.lower_bound({process, range.first}); at != end;) at = drop(at, now);
}

void Sampler::on_evicted(std::uint32_t process, PageRange range, double now) {
  const auto end = samples_.lower_bound({process, range.end});
  for (auto at = samples_.lower_bound({process, range.first}); at != end; ++at) {
    Sample& sample = at->second;
    sample.absent = true;
    if (sample.asked_to_leave) start_watch(sample, now);
  }
}

bool Sampler::on_arrived(std::uint32_t process, PageRange range, double now) {
  Pages sent_away;
  const auto end = samples_.lower_bound({process, range.end});
  for (auto at = samples_.lower_bound({process, range.first}); at != end; ++at) {
    end_watch(*at, now, true);
    at->second.absent = false;
    if (std::exchange(at->second.asked_to_leave, false)) sent_away += Pages{1};
  }
  return sent_away == range.size();
}

std::vector<ProcessPage> Sampler::advance(double rounds, std::size_t most, double now) {
  std::vector<ProcessPage> victims;
  const double round = std::floor(rounds_);
  const auto first = static_cast<std::uint64_t>(std::ldexp(rounds_ - round, kTurnBits));
  rounds_ = std::min(rounds_ + rounds, round + 1);
  for (auto at = turns_.lower_bound(first << (64 - kTurnBits)); at != turns_.end(); ++at) {
    const double turn = round + place_in_round(at->first);
    if (victims.size() == most) rounds_ = std::min(rounds_, turn);
    if (turn >= rounds_) break;
    Sample& sample = samples_[at->second];
    if (sample.absent) {
      start_watch(sample, now);
    } else if (!std::exchange(sample.asked_to_leave, true)) {
      victims.push_back(at->second);
    }
  }
  return victims;
}

tuning::FootprintCurve Sampler::footprint(std::size_t object, double size, Window window) const {
  const auto found = objects_.find(object);
  if (found == objects_.end()) return {};
  const std::vector<Watch>& watches = found->second.watches;
  const auto uses_at = [&](double seconds) {
    const auto later = std::ranges::partition_point(
        watches, [&](const Watch& watch) { return watch.end.seconds < seconds; });
    return later == watches.begin() ? 0 : std::prev(later)->end.uses;
  };
  const double start = uses_at(window.start);
  const double length = uses_at(window.end) - start;
  if (length <= 0) return {};
  // A page that is still away at its next turn gives another, shorter, sample.
  const double round = length / std::max(window.rounds, 1.0);
  std::vector<tuning::Wait> waits;
  std::unordered_map<std::uint64_t, bool> was_used;
  for (const Watch& watch : watches) {
    if (watch.end.seconds < window.start || watch.start.seconds >= window.end) continue;
    const bool in_use = watch.ended_in_use && watch.end.seconds < window.end;
    was_used[watch.page_hash] |= in_use;
    const double end = std::min(watch.end.uses, start + length);
    const double first = watch.start.seconds >= window.start
                             ? watch.start.uses
                             : start + place_in_round(watch.page_hash) * round;
    for (int turn = 0; first + turn * round <= end; ++turn) {
      waits.push_back({(end - first - turn * round) / length, in_use});
    }
  }
  if (was_used.empty()) return {};
  double used = 0;
  for (const auto& [page, in_use] : was_used) used += in_use ? 1 : 0;
  return tuning::FootprintCurve::estimate(std::move(waits), size,
                                          size * used / static_cast<double>(was_used.size()));
}

}  // namespace far::cli
