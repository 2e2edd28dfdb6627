#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/pager/jobs/page_sampler.h"
#include "client/pager/jobs/private_states.h"
#include "client/pager/jobs/quota.h"
#include "client/pager/jobs/scheduler.h"
#include "client/pager/jobs/section.h"
#include "client/pager/jobs/trace_log.h"
#include "client/pager/tables/records.h"
#include "policies/budgets.h"
#include "policies/job_config.h"

namespace far {

/// The processes of one user that share a budget, and how that budget is divided.
class Job : public PrivateStates {
 public:
  /// Throws Error if the config does not fit the record's budget.
  Job(std::uint32_t record_index, JobRecord& its_record, ConfigFile file, Account& account,
      bool on_host_nodes);

  Pages budget() const { return config_.local; }
  /// Gives it a budget of its own, which no longer follows a cgroup or the host, and which a
  /// restart keeps. Throws Error, and changes nothing, if its sections do not fit.
  void set_budget(Bytes size);
  /// The same, for a budget that goes on following.
  void resize(Bytes size);
  /// Has its budget follow again. See shim::Hello for `max_stall`.
  void set_automatic(Percentage max_stall);
  /// Lifts every limit but `ceiling`, which is what its cgroups and the host have room for.
  void recall(Pages ceiling);
  bool is_at_ceiling(Pages more) const { return record.recalled && used() + more > ceiling_; }
  /// Gives the budget back. `failure` says why, if nobody asked.
  void end_recall(std::string failure = {});
  const std::string& recall_failure() const { return recall_failure_; }

  /// Whether the sections' sizes change as the program runs.
  bool has_plan() const { return has_plan_; }
  /// With the sizes of the present budget.
  const std::vector<PhaseConfig>& phases() const { return config_.phases; }
  /// Gives the shares the sizes of that phase, or of none.
  void enter_phase(std::optional<std::size_t> phase);

  bool offloads() const {
    return std::ranges::any_of(sections, [](const Section& any) { return any.config.offload; });
  }
  bool has_short_lines() const { return has_short_lines_; }
  /// Gives them to the sections whose config is silent, unless the job has some already. Processes
  /// that are attached by now go on without.
  void want_short_lines(shim::WantedLines lines);
  Pages line_caches() const;
  /// Those included.
  Pages used() const;
  /// What is used, less what has yet to arrive.
  Pages resident() const;
  /// It grows whenever something that waits for room may go on.
  Pages room() const;
  /// Whether it is near enough to its budget to evict soon.
  bool is_paging() const { return std::ranges::any_of(shares, &Share::nearly_full); }
  /// The most of a share that may be kept local. The rest is enough for its faults to go on.
  Pages keep_limit(const Share& share) const;
  Pages keep_limit() const;

  Pages peak() const { return peak_; }
  void note_peak() { peak_ = std::max(peak_, used()); }
  void note_range() {
    local_range_ = {std::min(local_range_.least, resident()), std::max(local_range_.most, used())};
  }
  /// How much has been local since the last call.
  HeapRange take_range() { return note_range(), std::exchange(local_range_, {resident(), used()}); }
  Pages lost() const { return lost_; }
  void note_lost_page() { lost_ += Pages{1}; }
  /// Of all its sections.
  SectionCounters counters() const;
  /// Copies the counters to the record, for the next daemon.
  void save_figures();
  void note_resident(Bytes size) { record_.peak_resident = std::max(record.peak_resident, size); }
  /// Returns whether it is new.
  bool raise(shim::Concern concern, std::string_view text) {
    return record_.concerns.raise(concern, text);
  }
  void set_cgroup(const shim::CgroupUse& use) { record_.hello.cgroup = use; }
  void set_held(bool is_held) { record_.held = is_held; }
  void reserve(Pages size) { record_.reserved = std::max(record.reserved, size); }

  /// Those that keep it open.
  std::size_t connections() const { return connections_; }
  std::size_t processes() const { return processes_; }
  std::size_t processes_ever() const { return processes_ever_; }
  Owner owner() const { return {user, pod}; }

  const std::uint32_t index;
  const JobRecord& record;
  const std::uint32_t user = record.user;
  const Pod pod = record.pod;
  const Priority priority;
  const std::string name{record.hello.job.view()};
  const std::string command{record.hello.command.view()};
  /// How the log names it.
  const std::string label;
  const ConfigFile config_file;
  Quota quota;
  Scheduler::Seat seat{priority};
  /// The first is the common one.
  std::deque<Share> shares{1};
  std::vector<Section> sections;
  Symptoms symptoms;
  /// Null unless it is being profiled.
  std::unique_ptr<TraceLog> trace;
  /// Null unless it is being sized.
  std::unique_ptr<PageSampler> sampler;

 private:
  friend class JobRegistry;

  void divide_budget();

  JobRecord& record_;
  JobConfig config_;
  bool has_plan_;
  bool has_short_lines_;
  std::optional<std::size_t> phase_;
  Pages ceiling_ = kUserSpace.size();
  std::string recall_failure_;
  Pages peak_ = record.figures.peak;
  Pages lost_ = record.figures.lost;
  HeapRange local_range_;

  // The registry's.
  Bill bill_{quota.account};
  std::size_t connections_ = 0;
  std::size_t processes_ = 0;
  std::size_t processes_ever_ = record.figures.processes_ended;
};

}  // namespace far
