#include "client/pager/job.h"

namespace far {
namespace {

constexpr Pages kNoLimit = kUserSpace.size();

/// Either way between a section's counters and their saved form.
template <typename From, typename To>
void copy_counters(const From& from, To& to) {
  to.faults = from.faults;
  to.remote_faults = from.remote_faults;
  to.fetched = from.fetched;
  to.prefetched = from.prefetched;
  to.written = from.written;
  to.evicted = from.evicted;
  to.stall = from.stall;
}

std::uint8_t priority_of(const shim::Hello& hello) {
  return hello.priority <= shim::kHighestPriority ? hello.priority : shim::kDefaultPriority;
}

void restore_figures(Job& job) {
  const SavedFigures& saved = job.record.figures;
  job.peak = saved.peak;
  job.lost = saved.lost;
  job.processes_ever = saved.processes_ended;
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    SectionCounters& counters = job.sections[number].counters;
    copy_counters(saved.sections[number], counters);
    // A damaged figure must not make a sum overflow.
    counters.stall = std::clamp(counters.stall, Duration{}, Duration::max() / 64);
  }
}

void divide(Job& job, Bytes size) {
  shim::Hello& hello = job.record.hello;
  const JobConfig config =
      parse_job_config(hello.config.view(), hello.config_name.view(), {.given = size});
  job.budget = config.local;
  hello.local = to_bytes(job.budget);
  Share& common = job.shares.front();
  common.limit = job.budget;
  for (std::size_t number = 0; number < job.sections.size(); ++number) {
    const std::optional<Pages> own = config.sections[number].size;
    if (!own) continue;
    job.sections[number].config.size = job.sections[number].share->limit = *own;
    common.limit = common.limit.beyond(*own);
  }
  if (!job.plan) return;
  job.plan->resize(config);
  job.follow_plan();
}

}  // namespace

Job::Job(std::uint32_t record_index, JobRecord& its_record, Account& its_account)
    : index(record_index),
      record(its_record),
      user(record.user),
      priority(priority_of(record.hello)),
      account(its_account),
      name(record.hello.job.view()),
      command(record.hello.command.view()) {
  const shim::Hello& hello = record.hello;
  JobConfig config =
      parse_job_config(hello.config.view(), hello.config_name.view(), {.given = hello.local});
  budget = config.local;

  Share& common = shares.emplace_back(Share{.limit = budget});
  for (const SectionConfig& section : config.sections) {
    common.limit = common.limit.beyond(section.size.value_or(Pages{}));
  }
  for (const SectionConfig& section : config.sections) {
    Share& share = section.size ? shares.emplace_back(Share{.limit = *section.size}) : common;
    sections.push_back(
        {.config = section, .share = &share, .cache = make_line_cache(section, share.limit)});
  }
  bill.set(Resource::jobs, 1);
  restore_figures(*this);
  if (PhasePlan::is_called_for(config)) {
    plan = std::make_unique<PhasePlan>(config);
    follow_plan();
  }
  if (record.recalled) recall();
}

void Job::follow_plan() {
  Pages common = budget;
  for (std::size_t number = 0; number < sections.size(); ++number) {
    Section& section = sections[number];
    const std::optional<Pages> size = plan->size_of(number, section.has_matched());
    if (!size) continue;
    section.config.size = section.share->limit = *size;
    common = common.beyond(*size);
  }
  shares.front().limit = common;
}

void Job::recall() {
  record.recalled = true;
  for (Share& share : shares) share.limit = kNoLimit;
}

void Job::save_figures() {
  SavedFigures& saved = record.figures;
  saved.peak = peak;
  saved.lost = lost;
  saved.processes_ended = processes_ever - processes;
  for (std::size_t number = 0; number < sections.size(); ++number) {
    copy_counters(sections[number].counters, saved.sections[number]);
  }
}

void Job::set_budget(Bytes size) {
  divide(*this, size);
  record.follows = record.recalled = false;
}

void Job::resize(Bytes size) {
  divide(*this, size);
  if (record.recalled) recall();
}

Pages Job::pin_limit(const Share& share) const {
  Pages most = share.limit / 2;
  for (const Section& section : sections) {
    if (section.share != &share) continue;
    most = std::min(most, share.limit.beyond(section.config.line * kFewestSectionLines));
  }
  return most;
}

Pages Job::resident() const {
  Pages total;
  for (const Share& share : shares) total += share.used - share.incoming;
  return total;
}

Pages Job::used() const {
  Pages total;
  for (const Share& share : shares) total += share.used;
  return total;
}

}  // namespace far
