#pragma once

#include <map>
#include <mutex>

#include "client/pager/layout/process_registry.h"
#include "policies/budgets.h"

namespace far {

/// No job gets less, however little its pool has.
inline constexpr Bytes kLeastShare = mib(4);

/// Gives a Hello with no name and no budget the name of its cgroup, if that has a limit, so that
/// all who come from there share a job.
void name_after_cgroup(shim::Hello& hello);

/// What every worker's jobs claim of the host's budget and of their cgroups'. No miss touches it.
class BudgetLedger {
 public:
  /// With a `stall_share`, idle pages leave for as long as a job stalls for less than that.
  explicit BudgetLedger(Bytes host_total, double stall_share = 0)
      : host_total_(host_total), stall_share_(stall_share) {}

  Bytes host_total() const { return host_total_; }
  double stall_share() const { return stall_share_; }
  /// Sets the budgets of `claims`, which replace all that the worker had.
  void settle(std::size_t worker, std::span<Claim* const> claims, bool ends_epoch);

 private:
  Bytes host_total_;
  double stall_share_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<Claim>> claims_;
};

/// Keeps the budgets of one worker's jobs, where they were given none, in step with their pools.
class JobBudgets {
 public:
  JobBudgets(std::size_t worker, BudgetLedger& ledger, JobRegistry& jobs,
             const ProcessRegistry& processes);

  /// Finds or makes the job, holds it open, and gives it its budget. Throws Error for a wrong
  /// config.
  Job& open_job(std::uint32_t user, const shim::Hello& hello, Pod pod = Pod::host);
  void review();
  /// How often to review.
  Duration period() const;

 private:
  struct Reports;

  Claim& start_claim(const Job& job);
  std::map<std::uint32_t, Reports> gather_reports();
  void update_claim(Claim& claim, Job& job, const Reports& reports) const;
  void end_epoch(Duration length);
  static void apply(const Claim& claim, Job& job);

  std::size_t worker_;
  BudgetLedger& ledger_;
  JobRegistry& jobs_;
  const ProcessRegistry& processes_;
  /// By the job's index.
  std::map<std::uint32_t, Claim> claims_;
  Instant recovered_until_;
  Instant epoch_start_ = Clock::now();
  /// Each job's total when the epoch began, by its index.
  std::map<std::uint32_t, Duration> stalls_;
};

}  // namespace far
