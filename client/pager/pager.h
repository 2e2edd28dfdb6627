#pragma once

#include <functional>
#include <memory>
#include <set>

#include "client/pager/conductor.h"
#include "client/pager/event_reader.h"
#include "client/pager/fault_server.h"
#include "client/pager/kept_cores.h"
#include "client/pager/layout.h"
#include "client/pager/recall.h"
#include "client/pager/recall_guard.h"
#include "client/pager/roster.h"
#include "client/pager/task_runner.h"

namespace far {

/// Pages for the processes of one worker. It never blocks, and takes its clock, its address spaces
/// and its store from outside, so that any run can be replayed from a seed.
class Pager {
 public:
  /// Reads back what `tables` hold, and retains their slots. Throws Error if they are damaged.
  Pager(Tables& tables, PageStore& store, Roster::TokenSource tokens, const Sharing& sharing = {},
        KernelHabits habits = {});
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;

  /// Applies the events that the last daemon read and did not finish. Call once, before the rest.
  void replay_journals(const EventReader::KeptByNumber& kept, Instant now);

  Roster& roster() { return roster_; }
  /// Throws Error if there is no room for it.
  Process& attach(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page);
  /// Goes on with a process from before a restart. If its record has a channel, so must `space`.
  void resume(Process& process, std::unique_ptr<AddressSpace> space);
  /// Forgets a process that has ended, or that never came back after a restart.
  void drop(Process& process);
  /// Drops every process that has ended, or those of one job, without waiting for poll() to notice.
  void drop_ended(const Job* only = nullptr);

  /// Gives a running job a new budget, and ends its recall. Throws Error, and changes nothing, if
  /// its sections do not fit.
  void set_budget(Job& job, Bytes size);
  /// Starts to bring all of a job's pages home, where they stay until set_budget(), or until memory
  /// runs short. Throws Error if they would not fit, by the figures that its guard last asked for.
  void recall(Job& job);
  const RecallGuard& recall_guard() const { return recall_guard_; }
  KeptCores& cores() { return cores_; }

  /// Evicts a page of a profiled job, so that its next use shows. Ignores one that is not the
  /// job's.
  void probe(const Job& job, const shim::AskTrace::Probe& probe);

  void on_readable(ProcessId id);
  void on_fork_at_gate(ProcessId id);
  /// Its evictor has connected or spoken.
  void on_nudge(ProcessId id);
  void on_disconnect(ProcessId id);

  /// Does what can be done now, and polls the store. Returns whether anything happened.
  bool poll(Instant now);
  /// When poll() is due, even if nothing is reported.
  Instant next_deadline() const { return deadline_; }

  const MissRhythm& rhythm() const { return context_.rhythm; }
  /// Whether a fault waits for an evictor that is taking out scattered pages.
  bool awaits_evictor() const {
    return std::ranges::any_of(context_.active, [](const Process* process) {
      return process->task_posted && process->task.runs.size() > shim::kTaskChunks &&
             (process->readable || !process->waiting.empty());
    });
  }

  /// Those in which a fault waits.
  std::set<const Job*> waiting_jobs();

  /// What is in use. All of it comes back once every process has ended.
  struct Holdings {
    std::size_t lines = 0;
    std::size_t transfers = 0;
    Pages promised_slots;
  };
  Holdings holdings() const {
    return {context_.residency.lines_in_use(), context_.transfers.in_use(),
            context_.promised_slots};
  }

 private:
  bool poll_store();
  void tick();
  void pump(Process& process);
  void check_quiet(Process& process);
  /// Returns whether the check has ended.
  bool check_child(Process& child);
  void tend_gate(Process& parent);
  void post_tasks();
  void want_slots_for(std::optional<Priority> highest);
  void retire_idle();

  Context context_;
  Roster roster_;
  Installer installer_;
  PrefetchQueue prefetches_;
  FaultServer faults_;
  TaskRunner tasks_;
  Layout layout_;
  RaceCheck races_{layout_, roster_};
  EventReader events_;
  Recall recall_{context_};
  RecallGuard recall_guard_{context_, roster_};
  KeptCores cores_{context_};
  Conductor conductor_{context_, roster_};

  std::vector<Job*> active_jobs_;
  std::vector<Process*> chosen_;
  std::array<FetchResult, 64> results_{};
  bool progressed_ = false;
  /// The highest priority among the jobs that page.
  std::optional<Priority> slots_wanted_for_;
  Pages slots_tied_up_;
  Instant next_tick_;
  Instant deadline_;
};

}  // namespace far
