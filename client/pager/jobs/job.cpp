#include "client/pager/jobs/job.h"

#include <bit>

namespace far {
namespace {

/// Either way between a section's counters and their saved form.
template <typename From, typename To>
void copy_counters(const From& from, To& to) {
  to.faults = from.faults;
  to.remote_faults = from.remote_faults;
  to.fetched = from.fetched;
  to.prefetched = from.prefetched;
  to.written = from.written;
  to.evicted = from.evicted;
  to.runahead_pages = from.runahead_pages;
  to.runahead_runs = from.runahead_runs;
  to.line_fetched = from.line_fetched;
  to.line_prefetched = from.line_prefetched;
  to.line_batches = from.line_batches;
  to.merged = from.merged;
  to.offloaded = from.offloaded;
  to.offload_failures = from.offload_failures;
  // A damaged figure must not make a sum overflow.
  to.stall = std::clamp(from.stall, Duration{}, Duration::max() / 64);
  to.runahead_time = std::clamp(from.runahead_time, Duration{}, Duration::max() / 64);
}

Priority priority_of(const shim::Hello& hello) {
  return Priority::clamped(hello.priority <= shim::kHighestPriority ? hello.priority
                                                                    : shim::kDefaultPriority);
}

/// Another build of the program has other calling contexts, so such a section may stay empty for
/// good. Its room is the others' until it matches.
bool lends_room(const SectionConfig& section) {
  return section.size && section.ways == 0 && section.match && !section.match->contexts.empty();
}

template <typename Amount>
Pages sum_over(const std::deque<Share>& shares, Amount amount) {
  Pages total;
  for (const Share& share : shares) total += std::invoke(amount, share);
  return total;
}

}  // namespace

Job::Job(std::uint32_t record_index, JobRecord& its_record, ConfigFile file, Account& account,
         bool on_host_nodes)
    : index(record_index),
      record(its_record),
      priority(priority_of(record.hello)),
      label(fmt::format("job \"{}\" ({})", name, command)),
      config_file(std::move(file)),
      quota(account, fmt::format("{} of user {}", label, user), on_host_nodes),
      record_(its_record),
      config_(config_file.for_budget({.given = record.hello.local})),
      has_plan_(!phases().empty() || std::ranges::any_of(config_.sections, lends_room)),
      has_short_lines_(std::ranges::any_of(config_.sections, [](const SectionConfig& section) {
        return section.short_lines.has_value();
      })) {
  Share& common = shares.front();
  common.set_whole(budget());
  for (const SectionConfig& section : config_.sections) {
    common.set_whole(common.whole().beyond(section.size.value_or(Pages{})));
  }
  for (const SectionConfig& section : config_.sections) {
    if (section.size) shares.emplace_back().set_whole(*section.size);
    const SavedFigures::OfSection& saved = record.figures.sections[sections.size()];
    copy_counters(saved,
                  sections.emplace_back(section, section.size ? shares.back() : common).counters);
  }
  divide_budget();
  want_short_lines(record.wanted_lines);
}

void Job::want_short_lines(shim::WantedLines lines) {
  const Bytes size{lines.size};
  if (has_short_lines_ || !std::has_single_bit(size.count) || size < kShortestLine ||
      size >= Bytes{kPageSize} || lines.ways > ShortLines::kMostWays) {
    return;
  }
  record_.wanted_lines = lines;
  for (Section& section : sections) {
    if (section.config.has_set_lines || section.config.offload) continue;
    section.config.short_lines = {size, lines.ways};
    has_short_lines_ = true;
  }
}

void Job::divide_budget() {
  Pages common = budget();
  for (std::size_t number = 0; number < sections.size(); ++number) {
    const SectionConfig& fixed = config_.sections[number];
    Section& section = sections[number];
    std::optional<Pages> size = phase_ ? phases()[*phase_].sizes[number] : fixed.size;
    if (!size) continue;
    if (lends_room(fixed) && !section.has_matched()) size = std::min(*size, kSmallestShare);
    section.config.size = size;
    section.share.set_whole(*size);
    common = common.beyond(*size);
  }
  shares.front().set_whole(common);
  if (!record.recalled) return;
  for (Share& share : shares) share.set_whole(kUserSpace.size());
}

void Job::resize(Bytes size) {
  config_ = config_file.for_budget({.given = size});
  record_.hello.local = to_bytes(budget());
  divide_budget();
}

void Job::set_budget(Bytes size) {
  resize(size);
  record_.follows = false;
  record_.hello.max_stall = {};
  end_recall();
}

void Job::set_automatic(Percentage max_stall) {
  record_.follows = true;
  record_.hello.max_stall = max_stall;
  end_recall();
}

void Job::recall(Pages ceiling) {
  record_.recalled = true;
  ceiling_ = ceiling;
  recall_failure_.clear();
  divide_budget();
}

void Job::end_recall(std::string failure) {
  record_.recalled = false;
  recall_failure_ = std::move(failure);
  divide_budget();
}

void Job::enter_phase(std::optional<std::size_t> phase) {
  phase_ = phase;
  divide_budget();
}

SectionCounters Job::counters() const {
  SectionCounters total;
  for (const Section& section : sections) total += section.counters;
  return total;
}

void Job::save_figures() {
  SavedFigures& saved = record_.figures;
  saved.peak = peak_;
  saved.lost = lost_;
  saved.processes_ended = processes_ever_ - processes_;
  for (std::size_t number = 0; number < sections.size(); ++number) {
    copy_counters(sections[number].counters, saved.sections[number]);
  }
}

Pages Job::keep_limit(const Share& share) const {
  Pages most = share.whole() / 2;
  for (const Section& section : sections) {
    if (&section.share != &share) continue;
    most = std::min(most, share.whole().beyond(section.config.line * kFewestSectionLines));
  }
  return most;
}

Pages Job::keep_limit() const {
  return sum_over(shares, [&](const Share& share) { return keep_limit(share); });
}

Pages Job::room() const {
  return sum_over(shares,
                  [](const Share& any) { return any.room() + Pages{any.exhausted() ? 1U : 0U}; });
}

Pages Job::line_caches() const {
  Pages total;
  for (const Section& section : sections) total += section.line_caches;
  return total;
}

Pages Job::used() const {
  return sum_over(shares, &Share::used) + (has_short_lines_ ? line_caches() : Pages{});
}

Pages Job::resident() const { return used() - sum_over(shares, &Share::incoming); }

}  // namespace far
