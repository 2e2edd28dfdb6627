#include "client/pager/rows/cache_sizes.h"

#include "client/pager/lines/away_pages.h"

namespace far::cache_sizes {
namespace {

/// A missed page costs about as much time as this many lines.
constexpr std::uint64_t kLinesToAPage = 16;
constexpr std::uint64_t kShortestMemory = 16384;

/// Recent misses in one share, counted in lines. They fade as more come, and not with time, so that
/// a cache which has all that it needs keeps it.
struct Demand {
  std::uint64_t total = 0;
  std::uint64_t halvings = 0;
  std::uint64_t page_misses_seen = 0;
};
struct Demands : std::map<const Share*, Demand> {};

/// One cache's part.
struct Claim {
  std::uint64_t misses = 0;
  std::uint64_t halvings = 0;
  /// The sets that its share has set room aside for, and those that it counts as local.
  std::uint64_t lent_for = 0;
  std::uint64_t counted_for = 0;
};
struct Claims : std::array<Claim, shim::kMostSections> {};

Pages most_for_lines(const Job& job, const Share& share) {
  if (job.record.recalled) return {};
  Pages least;
  for (const Section& section : job.sections) {
    if (&section.share == &share) least += least_share(section.config);
  }
  return share.whole().beyond(std::max(least, share.whole() / 16) + share.kept_local());
}

/// One section's cache in one process, with what it is measured against.
class Sizer {
 public:
  Sizer(Process& process, std::size_t section, ShortLineCache& cache)
      : job_(process.job),
        channel_(*process.channel()),
        home_(job_.sections[section]),
        cache_(cache),
        claim_(process.state<Claims>()[section]),
        demand_(job_.state<Demands>()[&home_.share]) {}

  void add_misses(std::uint64_t lines) {
    std::uint64_t page_misses = 0;
    for (const Section& section : job_.sections) {
      if (&section.share != &home_.share) continue;
      page_misses += section.counters.fetched.count + section.counters.faults;
    }
    // Most misses count as both.
    demand_.total += lines + (page_misses - std::exchange(demand_.page_misses_seen, page_misses)) *
                                 kLinesToAPage / 2;
    const auto fade = [&] {
      const std::uint64_t missed =
          demand_.halvings - std::exchange(claim_.halvings, demand_.halvings);
      claim_.misses = missed < 64 ? claim_.misses >> missed : 0;
    };
    fade();
    claim_.misses += lines;
    for (; demand_.total > std::max(kShortestMemory, home_.share.whole().count * 4);
         demand_.total /= 2) {
      ++demand_.halvings;
    }
    fade();
  }

  void grow() {
    Share& share = home_.share;
    if (claim_.lent_for == cache_.sets() && claim_.misses > 0 && cache_.is_cramped()) {
      const std::uint64_t sets = std::min(cache_.sets() + step(), cache_.most_sets());
      const Pages more = cache_.size_of(sets) - cache_.size_of(cache_.sets());
      const bool is_free = share.room() >= more + share.limit() / 8;
      if (share.lent() + more <= most_for_lines(job_, share) &&
          (is_free || cache_.size_of(sets) <= fair_part()) && is_allowed(more)) {
        lend(sets);
      }
    }
    if (claim_.counted_for < claim_.lent_for && share.used() <= share.limit()) {
      count(claim_.lent_for);
      cache_.ask_to_grow(claim_.lent_for);
      job_.note_peak();
    }
    if (cache_.sets() < claim_.counted_for) cache_.try_to_grow();
  }

  void give_way() {
    add_misses(0);
    const std::uint64_t sets = claim_.lent_for - std::min(claim_.lent_for, step());
    const bool is_short =
        home_.share.room() < home_.share.limit() / 8 ||
        home_.share.lent() + cache_.size_of(step()) > most_for_lines(job_, home_.share);
    if (claim_.lent_for > 0 && is_short && cache_.size_of(sets) >= fair_part() * 9 / 8)
      shrink(sets);
  }

  void enforce_limit() {
    const Pages excess = home_.share.lent().beyond(most_for_lines(job_, home_.share));
    const Pages size = cache_.size_of(claim_.lent_for);
    if (excess == Pages{} || size == Pages{}) return;
    // Rounding to pages can leave a little more, which the next round takes.
    shrink(claim_.lent_for * size.beyond(excess).count / size.count);
  }

  void shrink(std::uint64_t sets) {
    sets = std::min(sets, cache_.sets());
    cache_.shrink(sets);
    count(sets);
    lend(sets);
  }

 private:
  std::uint64_t step() const {
    const Bytes size = std::min(Bytes{std::bit_floor(to_bytes(home_.share.whole() / 16).count)},
                                Bytes{kChunkSize});
    return std::max<std::uint64_t>(size.count / cache_.set_size().count, 1);
  }
  bool is_allowed(Pages more) {
    if (job_.quota.account.room(Resource::line_cache_pages) >= more.count) return true;
    job_.quota.report(Resource::line_cache_pages);
    return false;
  }
  Pages fair_part() const {
    return home_.share.whole() * claim_.misses / std::max<std::uint64_t>(demand_.total, 1);
  }
  void lend(std::uint64_t sets) {
    const Pages before = cache_.size_of(std::exchange(claim_.lent_for, sets));
    home_.share.set_lent(home_.share.lent() - before + cache_.size_of(sets));
    job_.quota.add_line_caches(cache_.size_of(sets) - before);
  }
  void count(std::uint64_t sets) {
    const Pages change =
        cache_.size_of(sets) - cache_.size_of(std::exchange(claim_.counted_for, sets));
    home_.line_caches += change;
    channel_.own_line_cache_bytes += to_bytes(change).count;
  }

  Job& job_;
  shim::Channel& channel_;
  Section& home_;
  ShortLineCache& cache_;
  Claim& claim_;
  Demand& demand_;
};

template <typename Action>
void for_each_cache(Process& process, Action action) {
  AwayPages* away = AwayPages::of(process);
  for (std::size_t section = 0; away != nullptr && section < process.job.sections.size();
       ++section) {
    if (ShortLineCache* cache = away->cache(section))
      std::invoke(action, Sizer(process, section, *cache));
  }
}

}  // namespace

void note_misses(Process& process, std::size_t section, std::size_t lines) {
  Sizer(process, section, *AwayPages::of(process)->cache(section)).add_misses(lines);
}

void grow(Process& process) { for_each_cache(process, &Sizer::grow); }

void enforce_limits(Job& job, const ProcessRegistry& processes) {
  const auto is_over = [&](const Share& share) {
    return share.lent() > Pages{} && share.lent() > most_for_lines(job, share);
  };
  if (std::ranges::none_of(job.shares, is_over)) return;
  for (Process* process : processes.of(job)) for_each_cache(*process, &Sizer::enforce_limit);
}

void give_way(Process& process) { for_each_cache(process, &Sizer::give_way); }

void forget(Process& process) {
  for_each_cache(process, [](Sizer&& sizer) { sizer.shrink(0); });
}

}  // namespace far::cache_sizes
