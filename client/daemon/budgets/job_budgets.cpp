#include "client/daemon/budgets/job_budgets.h"

#include "base/log.h"
#include "client/pager/advice/headroom.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using State = shim::CgroupReport::State;

constexpr Duration kCgroupPeriod = 50ms;
constexpr Duration kHostPeriod = 250ms;
constexpr Duration kShortestEpoch = 240ms;
/// After a restart the heap is unknown until it has been surveyed, and would pass for other memory.
constexpr Duration kSurveyTime = 3s;
/// An idle evictor reports on its cgroup five times a second.
constexpr Duration kReportTime = 500ms;

Pages reported(Bytes size) { return to_pages(std::min(size, to_bytes(kUserSpace.size()))); }

CgroupSample sample_of(const shim::CgroupUse& use, Pages own_anonymous) {
  return {reported(use.limit), reported(use.anonymous), reported(use.other), own_anonymous};
}

/// One budget must fit every cgroup that the job's processes are in.
bool is_tighter(const shim::CgroupUse& one, const shim::CgroupUse& other) {
  if (one.id == 0 || one.id == other.id) return false;
  return other.id == 0 || std::tie(one.limit, one.id) < std::tie(other.limit, other.id);
}

void move_to(Claim& claim, Job& job, const shim::CgroupUse& use) {
  job.set_cgroup(use);
  if (std::exchange(claim.cgroup, use.id) == use.id) return;
  claim.room = {};
  claim.budget = {};
}

}  // namespace

void name_after_cgroup(shim::Hello& hello) {
  if (hello.cgroup.id == 0 || hello.job.size != 0 || hello.local != Bytes{}) return;
  try {
    if (ConfigFile(hello.config.view(), "").sets_budget()) return;
  } catch (const Error& error) {
    log::debug("a config is left for its worker to refuse: {}", error.what());
  }
  // Not its path, which differs from one cgroup namespace to another.
  hello.job.assign(fmt::format("cgroup-{}", hello.cgroup.id));
}

void BudgetLedger::settle(std::size_t worker, std::span<Claim* const> claims, bool ends_epoch) {
  const std::scoped_lock lock(mutex_);
  claims_[worker].clear();
  if (claims.empty()) return;
  std::vector<Claim> others;
  for (const auto& [number, theirs] : claims_) {
    others.insert(others.end(), theirs.begin(), theirs.end());
  }
  if (ends_epoch) reweigh(claims, others);
  allot(claims, others, to_pages(host_total_));
  for (const Claim* claim : claims) claims_[worker].push_back(*claim);
}

/// What the processes of one job have to say.
struct JobBudgets::Reports {
  void add(Process& process);

  std::optional<shim::CgroupUse> tightest;
  bool fresh = false;
  /// Some process has yet to report.
  bool incomplete = false;
  /// Some evictor has not run since it was last asked for room.
  bool is_late = false;
  Pages own_anonymous;
  Pages remote;
};

void JobBudgets::Reports::add(Process& process) {
  remote += process.pages.remote();
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  is_late = is_late || channel->room.asked != 0;
  shim::CgroupReport& report = channel->cgroup;
  State state = State::fresh;
  const bool is_new = report.state.compare_exchange_strong(state, State::read);
  incomplete = incomplete || state == State::blank;
  if (state == State::blank) return;
  const shim::CgroupUse use{report.id, Bytes{report.limit_bytes}, Bytes{report.anonymous_bytes},
                            Bytes{report.other_bytes}};
  if (!tightest || is_tighter(use, *tightest)) {
    tightest = use;
    fresh = false;
    own_anonymous = {};
  }
  if (use.id != tightest->id) return;
  own_anonymous += reported(Bytes{channel->footprint.anonymous_bytes});
  if (is_new) {
    tightest = use;
    fresh = true;
  }
}

JobBudgets::JobBudgets(std::size_t worker, BudgetLedger& ledger, JobRegistry& jobs,
                       const ProcessRegistry& processes)
    : worker_(worker), ledger_(ledger), jobs_(jobs), processes_(processes) {
  for (const Job* job : jobs.all()) {
    if (job->record.follows) start_frozen(*job, kSurveyTime);
  }
}

JobBudgets::Follower& JobBudgets::start_claim(const Job& job) {
  const Bytes floor = job.config_file.least_budget(kLeastShare, to_bytes(job.budget()));
  const SectionCounters counters = job.counters();
  Follower& follower = followers_[job.index] = {.claim = {.floor = to_pages(floor),
                                                          .trusted = job.owner().is_operator(),
                                                          .user = job.user,
                                                          .pod = job.pod},
                                                .stall = counters.stall,
                                                .fetched = counters.fetched};
  if (job.record.hello.max_stall != Percentage{})
    follower.claim.squeeze = IdleSqueeze(job.budget());
  return follower;
}

void JobBudgets::start_frozen(const Job& job, Duration time) {
  Follower& follower = start_claim(job);
  follower.claim.cgroup = job.record.hello.cgroup.id;
  follower.claim.budget = job.budget();
  follower.claim.frozen = true;
  follower.frozen_until = Clock::now() + time;
}

void JobBudgets::follow(const Job& job) {
  // Its cgroup may have a limit that nobody has asked about, or has since changed.
  for (Process* process : processes_.of(job)) {
    if (shim::Channel* channel = process->channel()) {
      channel->cgroup.state = State::blank;
      channel->cgroup.unwanted = 0;
    }
    // An evictor answers this even where it can see no cgroup, and then reports.
    Headroom::ask(*process);
  }
  start_frozen(job, kReportTime);
}

Job& JobBudgets::open_job(std::uint32_t user, const shim::Hello& hello, Pod pod) {
  const std::size_t jobs_before = jobs_.count();
  const Bytes most =
      hello.cgroup.id == 0 ? ledger_.host_total() : to_bytes(reported(hello.cgroup.limit));
  Job& job = jobs_.open({user, pod}, hello, std::max(most, kLeastShare));
  if (!job.record.follows) return job;
  if (jobs_.count() > jobs_before) start_claim(job);

  // The process may grow quickly, and cannot report again before it has attached.
  Claim& claim = followers_.at(job.index).claim;
  const shim::CgroupUse& known = job.record.hello.cgroup;
  if (hello.cgroup.id != 0 && (hello.cgroup.id == known.id || is_tighter(hello.cgroup, known))) {
    move_to(claim, job, hello.cgroup);
    claim.sample = sample_of(hello.cgroup, {});
  }
  review();
  return job;
}

std::map<std::uint32_t, JobBudgets::Reports> JobBudgets::gather_reports() {
  std::map<std::uint32_t, Reports> reports;
  for (Process* process : processes_.all()) {
    if (process->job.record.follows) {
      reports[process->job.index].add(*process);
    } else if (shim::Channel* channel = process->channel()) {
      channel->cgroup.unwanted.store(1, std::memory_order_relaxed);
    }
  }
  return reports;
}

void JobBudgets::update_claim(Follower& follower, Job& job, const Reports& reports) {
  Claim& claim = follower.claim;
  if (reports.is_late) {
    follower.frozen_until = std::max(follower.frozen_until, Clock::now() + kCgroupPeriod);
  }
  if (claim.frozen && Clock::now() >= follower.frozen_until) {
    claim.frozen = claim.cgroup != 0 && !reports.fresh && !claim.sample;
  }
  claim.local = job.take_range();
  claim.heap_size = job.used() + reports.remote;
  claim.processes = job.processes();
  if (!reports.tightest || claim.sample || claim.frozen) return;
  // A new process may be in a tighter cgroup than any that has reported.
  if (reports.incomplete && is_tighter(job.record.hello.cgroup, *reports.tightest)) return;
  if (reports.fresh || reports.tightest->id != claim.cgroup) {
    move_to(claim, job, *reports.tightest);
    claim.sample = sample_of(*reports.tightest, reports.own_anonymous);
    // Caches of short lines count as heap, and the kernel counts them as shared memory.
    const Pages caches = std::min(job.line_caches(), claim.sample->other);
    claim.sample->other -= caches;
    claim.sample->anonymous += caches;
    claim.sample->own_anonymous += caches;
  }
}

void JobBudgets::review() {
  std::erase_if(followers_, [&](const auto& entry) {
    const Job* job = jobs_.find(entry.first);
    return job == nullptr || !job->record.follows;
  });
  std::map<std::uint32_t, Reports> reports = gather_reports();
  std::vector<Claim*> claims;
  for (auto& [index, follower] : followers_) {
    update_claim(follower, *jobs_.find(index), reports[index]);
    claims.push_back(&follower.claim);
  }
  const Instant now = Clock::now();
  const bool ends_epoch = now - epoch_start_ >= kShortestEpoch;
  if (ends_epoch) end_epoch(now - std::exchange(epoch_start_, now));
  ledger_.settle(worker_, claims, ends_epoch);
  for (auto& [index, follower] : followers_) {
    follower.claim.sample.reset();
    apply(follower.claim, *jobs_.find(index));
  }
}

void JobBudgets::end_epoch(Duration length) {
  for (auto& [index, follower] : followers_) {
    Job& job = *jobs_.find(index);
    Claim& claim = follower.claim;
    claim.worth = 0;
    for (Section& section : job.sections) {
      section.savings.end_epoch(length);
      if (!section.config.size) claim.worth = std::max(claim.worth, section.savings.worth());
    }
    const SectionCounters counters = job.counters();
    const Duration stall = counters.stall - std::exchange(follower.stall, counters.stall);
    const Pages fetched = counters.fetched - std::exchange(follower.fetched, counters.fetched);
    const Percentage own = job.record.hello.max_stall;
    const Percentage most = own == Percentage{} ? ledger_.max_stall() : own;
    if (most == Percentage{} || claim.frozen || job.record.recalled) continue;
    // A job that has yet to use any memory would otherwise start at its floor.
    if (claim.heap_size <= claim.floor) continue;
    claim.squeeze.update({length, stall, job.used(), claim.floor, fetched}, most.fraction());
  }
}

void JobBudgets::apply(const Claim& claim, Job& job) {
  if (claim.budget == job.budget() || job.record.recalled) return;
  try {
    job.resize(to_bytes(claim.budget));
  } catch (const Error& error) {
    // Just above the floor, the rounding of percentages can leave a section a page short.
    log::debug("a budget stays as it was: {}", error.what());
  }
}

Duration JobBudgets::period() const {
  const auto in_cgroup = [](const auto& entry) { return entry.second.claim.cgroup != 0; };
  return std::ranges::any_of(followers_, in_cgroup) ? kCgroupPeriod : kHostPeriod;
}

}  // namespace far
