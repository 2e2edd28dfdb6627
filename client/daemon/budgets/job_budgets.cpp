#include "client/daemon/budgets/job_budgets.h"

#include "base/log.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using State = shim::CgroupReport::State;

constexpr Duration kCgroupPeriod = 50ms;
constexpr Duration kHostPeriod = 250ms;
constexpr Duration kShortestEpoch = 240ms;
/// After a restart the heap is unknown until it has been surveyed, and would pass for other memory.
constexpr Duration kSurveyTime = 3s;

Pages reported(Bytes size) { return to_pages(std::min(size, to_bytes(kUserSpace.size()))); }

CgroupSample sample_of(const shim::CgroupUse& use, Pages own_anonymous) {
  return {reported(use.limit), reported(use.anonymous), reported(use.other), own_anonymous};
}

/// One budget must fit every cgroup that the job's processes are in.
bool is_tighter(const shim::CgroupUse& one, const shim::CgroupUse& other) {
  if (one.id == 0 || one.id == other.id) return false;
  return other.id == 0 || std::tie(one.limit, one.id) < std::tie(other.limit, other.id);
}

Duration stall_of(const Job& job) {
  Duration total{};
  for (const Section& section : job.sections) total += section.counters.stall;
  return total;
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
  Pages own_anonymous;
  Pages remote;
};

void JobBudgets::Reports::add(Process& process) {
  remote += process.pages.remote();
  shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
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
    : worker_(worker),
      ledger_(ledger),
      jobs_(jobs),
      processes_(processes),
      recovered_until_(Clock::now() + kSurveyTime) {
  for (const Job* job : jobs.all()) {
    if (!job->record.follows) continue;
    Claim& claim = start_claim(*job);
    claim.cgroup = job->record.hello.cgroup.id;
    claim.budget = job->budget();
    claim.frozen = true;
  }
}

Claim& JobBudgets::start_claim(const Job& job) {
  const Bytes floor = job.config_file.least_budget(kLeastShare, to_bytes(job.budget()));
  stalls_[job.index] = stall_of(job);
  return claims_[job.index] = {.floor = to_pages(floor),
                               .trusted = job.owner().is_operator(),
                               .user = job.user,
                               .pod = job.pod};
}

Job& JobBudgets::open_job(std::uint32_t user, const shim::Hello& hello, Pod pod) {
  const std::size_t jobs_before = jobs_.count();
  const Bytes most =
      hello.cgroup.id == 0 ? ledger_.host_total() : to_bytes(reported(hello.cgroup.limit));
  Job& job = jobs_.open({user, pod}, hello, std::max(most, kLeastShare));
  if (!job.record.follows) return job;
  if (jobs_.count() > jobs_before) start_claim(job);

  // The process may grow quickly, and cannot report again before it has attached.
  Claim& claim = claims_.at(job.index);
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

void JobBudgets::update_claim(Claim& claim, Job& job, const Reports& reports) const {
  if (claim.frozen && Clock::now() >= recovered_until_) {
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
  std::erase_if(claims_, [&](const auto& entry) {
    const Job* job = jobs_.find(entry.first);
    return job == nullptr || !job->record.follows;
  });
  std::map<std::uint32_t, Reports> reports = gather_reports();
  std::vector<Claim*> claims;
  for (auto& [index, claim] : claims_) {
    update_claim(claim, *jobs_.find(index), reports[index]);
    claims.push_back(&claim);
  }
  const Instant now = Clock::now();
  const bool ends_epoch = now - epoch_start_ >= kShortestEpoch;
  if (ends_epoch) end_epoch(now - std::exchange(epoch_start_, now));
  ledger_.settle(worker_, claims, ends_epoch);
  for (auto& [index, claim] : claims_) {
    claim.sample.reset();
    apply(claim, *jobs_.find(index));
  }
}

void JobBudgets::end_epoch(Duration length) {
  for (auto& [index, claim] : claims_) {
    Job& job = *jobs_.find(index);
    claim.worth = 0;
    for (Section& section : job.sections) {
      section.savings.end_epoch(length);
      if (!section.config.size) claim.worth = std::max(claim.worth, section.savings.worth());
    }
    const Duration stall = stall_of(job) - stalls_[index];
    stalls_[index] += stall;
    if (ledger_.stall_share() == 0 || claim.frozen || job.record.recalled) continue;
    // A job that has yet to use any memory would otherwise start at its floor.
    if (job.used() > claim.floor || claim.squeeze.ceiling()) {
      claim.squeeze.update({length, stall, job.used(), claim.floor}, ledger_.stall_share());
    }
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
  const auto in_cgroup = [](const auto& entry) { return entry.second.cgroup != 0; };
  return std::ranges::any_of(claims_, in_cgroup) ? kCgroupPeriod : kHostPeriod;
}

}  // namespace far
