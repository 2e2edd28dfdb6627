#pragma once

#include <memory>

#include "client/pager/jobs/counters.h"
#include "policies/line_cache.h"
#include "policies/replace/line_table.h"
#include "policies/savings_estimator.h"

namespace far {

/// A part of a budget: one sized section's, or what the unsized sections share. Its job sets the
/// limit, and Residency counts the pages that are local.
class Share {
 public:
  Pages whole() const { return whole_; }
  /// The part that is set aside for caches of short lines. All that follows is about the rest.
  Pages lent() const { return lent_; }
  void set_lent(Pages size) { lent_ = size, set_whole(whole_); }
  Pages limit() const { return limit_; }
  /// Local pages, and those on their way in.
  Pages used() const { return local_ + incoming_; }
  Pages incoming() const { return incoming_; }
  /// The part of used() that is chosen for eviction.
  Pages leaving() const { return leaving_; }
  /// The part that programs keep local with far_pin, and the rest of the limit.
  Pages kept_local() const { return kept_local_; }
  Pages replaceable() const { return limit_.beyond(kept_local_); }
  Pages room() const { return limit_.beyond(used() + withheld_); }
  bool nearly_full() const { return used() > limit_ / 2; }
  /// Nothing here can be evicted, so waiting would not help.
  bool exhausted() const { return exhausted_; }
  bool has_hinted_lines() const { return !kept_lines_.empty() || !cold_lines_.empty(); }

  void add_incoming(Pages size) { incoming_ += size; }
  void remove_incoming(Pages size) { incoming_ -= size; }
  /// Room that a phase has given it, and that another share has yet to vacate.
  Pages withheld() const { return withheld_; }
  void withhold(Pages size) { withheld_ = size; }

  // What finds no room asks for it anew in each round, and eviction makes that much.
  void begin_round() { wanted_ = {}, faults_wait_ = false; }
  void want(Pages size) { wanted_ += size; }
  void want_for_fault(Pages size) { wanted_ += size, faults_wait_ = true; }
  /// Nothing else may take the room that comes free while a fault waits for it.
  bool can_spare(Pages size) const { return !faults_wait_ && room() >= size; }

 private:
  friend class Job;
  friend class Residency;

  void set_whole(Pages size) {
    whole_ = size;
    limit_ = std::max(size.beyond(lent_), std::min(size, kSmallestShare));
  }

  Pages whole_;
  Pages lent_;
  Pages limit_;
  Pages local_;
  Pages incoming_;
  Pages leaving_;
  Pages kept_local_;
  Pages withheld_;
  Pages wanted_;
  bool faults_wait_ = false;
  bool exhausted_ = false;
  LineQueue kept_lines_;
  LineQueue cold_lines_;
};

/// One section of a running job. Residency keeps its lines.
class Section {
 public:
  Section(SectionConfig its_config, Share& its_share)
      : config(std::move(its_config)),
        share(its_share),
        cache_(make_line_cache(config, share.limit())) {}

  /// Whether any memory was ever put here. Of the two signs, only faults outlast a restart.
  bool has_matched() const { return mappings > 0 || counters.faults > 0; }
  /// Whether adjacent lines that arrive together may be kept, and evicted, as one.
  bool merges_lines() const { return config.ways == 0; }
  Pages local() const { return cached_ + kept_local_ + cold_ + line_caches; }
  Pages kept_local() const { return kept_local_; }
  Pages cold() const { return cold_; }
  LineCache& cache() const { return *cache_; }

  void note_fault() { ++counters.faults, ++demand_; }
  /// Notes what a larger section would have saved of a fetch.
  void note_return(Ghost ghost, std::uint64_t cost) {
    const std::optional<Pages> absence = cache_->absence(ghost);
    if (!absence) return;
    savings.note_return(*absence, cost);
    demand_ += cached_.count * 8 / (absence->count + cached_.count / 4 + 1);
  }

  /// With its size of the moment.
  SectionConfig config;
  Share& share;
  SavingsEstimator savings;
  SectionCounters counters;
  /// What its processes' caches of short lines take.
  Pages line_caches;
  std::uint64_t mappings = 0;
  std::uint64_t unmappings = 0;

 private:
  friend class Residency;

  std::unique_ptr<LineCache> cache_;
  /// The pages that the cache holds, and those that hints have taken out of it.
  Pages cached_;
  Pages kept_local_;
  Pages cold_;
  /// Recent faults, which decide how unsized sections divide their share. One that a little more
  /// room would have saved counts for many.
  std::uint64_t demand_ = 0;
};

}  // namespace far
