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
  /// `max_stall` is for the jobs that have none of their own; see shim::Hello.
  explicit BudgetLedger(Bytes host_total, Percentage max_stall = {})
      : host_total_(host_total), max_stall_(max_stall) {}

  Bytes host_total() const { return host_total_; }
  Percentage max_stall() const { return max_stall_; }
  /// Sets the budgets of `claims`, which replace all that the worker had.
  void settle(std::size_t worker, std::span<Claim* const> claims, bool ends_epoch);

 private:
  Bytes host_total_;
  Percentage max_stall_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<Claim>> claims_;
};

/// Keeps the budgets of one worker's jobs, where they are automatic, in step with their pools.
class JobBudgets {
 public:
  JobBudgets(std::size_t worker, BudgetLedger& ledger, JobRegistry& jobs,
             const ProcessRegistry& processes);

  /// Finds or makes the job, holds it open, and gives it its budget. Throws Error for a wrong
  /// config.
  Job& open_job(std::uint32_t user, const shim::Hello& hello, Pod pod = Pod::host);
  /// Call it when a job's budget has been made automatic. That starts from the present one.
  void follow(const Job& job);
  void review();
  /// How often to review.
  Duration period() const;

 private:
  struct Reports;
  /// What is known of a job whose budget is automatic.
  struct Follower {
    Claim claim;
    /// A frozen claim stays so until then, at least.
    Instant frozen_until;
    /// The job's totals when the epoch began.
    Duration stall{};
    Pages fetched;
  };

  Follower& start_claim(const Job& job);
  void start_frozen(const Job& job, Duration time);
  std::map<std::uint32_t, Reports> gather_reports();
  static void update_claim(Follower& follower, Job& job, const Reports& reports);
  void end_epoch(Duration length);
  static void apply(const Claim& claim, Job& job);

  std::size_t worker_;
  BudgetLedger& ledger_;
  JobRegistry& jobs_;
  const ProcessRegistry& processes_;
  /// By the job's index.
  std::map<std::uint32_t, Follower> followers_;
  Instant epoch_start_ = Clock::now();
};

}  // namespace far
