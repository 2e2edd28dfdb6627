#pragma once

#include <set>

#include "client/pager/advice/kept_cores.h"
#include "client/pager/advice/phase_runner.h"
#include "client/pager/advice/recall.h"
#include "client/pager/advice/sampling.h"
#include "client/pager/fetch/faults.h"
#include "client/pager/fetch/work_queue.h"
#include "client/pager/layout/event_reader.h"
#include "client/pager/rows/row_server.h"
#include "client/pager/runahead/runahead.h"

namespace far {

struct PagerOptions {
  /// Whether busy jobs take turns by their priorities.
  bool fair = true;
  /// Null for no limits.
  Accounts* accounts = nullptr;
  /// The limits on remote bytes are not for nodes that a user brought.
  bool on_host_nodes = true;
  AvailableMemory available_memory = nullptr;
  /// How long the pages that a core file lacks are kept.
  Duration keep_cores{};
  KernelQuirks quirks;
  /// For scattered writes, in the state directory. A power of two.
  Bytes patch_log = mib(64);
};

/// Pages for the processes of one worker. It never blocks, and takes its clock, its address spaces
/// and its store from outside, so that any run can be replayed from a seed. It owns the rooms, and
/// gives each its turn: pager.cpp has that loop, and lifecycle.cpp the calls from outside it.
class Pager : private LayoutListener {
 public:
  /// Reads back what `tables` hold, and retains their slots. Throws Error if they are damaged.
  Pager(Tables& tables, PageStore& store, const TokenSource& tokens,
        const PagerOptions& options = {});
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;

  /// Does what can be done now, and polls the store. Returns whether anything happened.
  bool poll(Instant now);
  /// Whether other programs keep every core busy.
  void set_host_busy(bool is_busy) { is_host_busy_ = is_busy; }
  /// When poll() is due, even if nothing is reported.
  Instant next_deadline() const { return std::min(deadline_, next_tick_); }

  /// Whether some program is likely to hand over more rows at once.
  bool expects_rows() const {
    return std::ranges::any_of(processes_.active(),
                               [&](const Process* any) { return rows_.is_awaited(*any); });
  }
  /// Returns false if poll() has work already. Call it before each sleep.
  bool prepare_to_sleep();

  /// Applies the events that the last daemon read and did not finish. Call once, before the rest.
  void replay_journals(const EventReader::KeptChild& kept, Instant now);
  /// Throws Error if there is no room for it.
  Process& attach(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page);
  /// Goes on with a process from before a restart. If its record has a channel, so must `space`.
  void resume(Process& process, std::unique_ptr<AddressSpace> space);
  /// Forgets a process that has ended, or that never came back after a restart.
  void drop(Process& process);
  /// Drops every process that has ended, or those of one job, without waiting for poll() to notice.
  void drop_ended(const Job* only = nullptr);

  void on_readable(ProcessId id);
  void on_fork_at_gate(ProcessId id);
  /// Its evictor has connected or spoken.
  void on_nudge(ProcessId id);
  void on_disconnect(ProcessId id);
  /// Its Interpreter has spoken.
  void on_findings(ProcessId id);

  /// Gives a running job a new budget, and ends its recall. Throws Error, and changes nothing, if
  /// its sections do not fit.
  void set_budget(Job& job, Bytes size);
  /// The same, for an automatic one.
  void set_automatic(Job& job, Percentage max_stall);
  /// Starts to bring all of a job's pages home, where they stay until set_budget(), or until memory
  /// runs short. Throws Error if they would not fit, by the figures that Recall last asked for.
  void start_recall(Job& job);
  /// Evicts a page of a profiled job, so that its next use shows. Ignores one of another job.
  void probe(const Job& job, const shim::AskTrace::Probe& probe);

  JobRegistry& jobs() { return jobs_; }
  const JobRegistry& jobs() const { return jobs_; }
  ProcessRegistry& processes() { return processes_; }
  const ProcessRegistry& processes() const { return processes_; }
  const Recall& recall() const { return recall_; }
  KeptCores& cores() { return cores_; }
  Sampling& sampling() { return sampling_; }
  const MissRhythm& rhythm() const { return installer_.rhythm(); }
  /// Whether a fault waits for an evictor that is taking out scattered pages.
  bool awaits_evictor() const;
  bool awaits_short_copies() const { return installer_.has_short_copies(); }
  /// Those in which a fault waits.
  std::set<const Job*> waiting_jobs() const;

  /// What is in use. All of it comes back once every process has ended.
  struct Holdings {
    std::size_t lines = 0;
    std::size_t transfers = 0;
    Pages promised_slots;
  };
  Holdings holdings() const {
    return {residency_.lines_in_use(), transfers_.in_use(), slots_.promised()};
  }

 private:
  // The steps of a round, in order. Each returns when the next round is due for its sake.
  Instant for_each_active(Instant (Pager::*step)(Process&));
  Instant serve(Process& process);
  Instant work_ahead(Process& process);
  Instant send_requests();
  Instant choose_victims();
  Instant finish_turn(Process& process);
  Instant end_round();

  bool poll_store();
  void begin_round();
  void tick();
  /// Null unless it has an address space.
  Process* find_live(ProcessId id) const;

  void on_fault(Process& process, PageNumber page, std::uint32_t thread) override;
  void before_mappings_change(Process& process) override;
  void on_vacated(Process& process, PageRange range) override;
  void on_present(Process& process, PageRange range) override;

  PatchedStore store_;
  /// The time of the last round, which is the rooms' only clock.
  Instant now_;

  Scheduler scheduler_;
  SlotBudget slots_{store_};
  JobRegistry jobs_;

  ProcessRegistry processes_;
  Mappings mappings_{*this, now_};
  ForkCheck forks_{mappings_, processes_, now_};
  EventReader events_;

  Residency residency_{now_};
  Transfers transfers_;
  Installer installer_{store_.movers(), transfers_, residency_, slots_, now_};
  EvictorLink evictors_{store_, slots_, residency_, installer_, now_};
  Fetcher fetcher_{store_, scheduler_, transfers_, installer_, now_};
  Runahead runahead_{fetcher_, installer_.rhythm(), slots_, now_};
  Faults faults_{fetcher_, residency_, slots_, runahead_, now_};
  WorkQueue queue_{fetcher_, residency_, slots_, now_};

  Merger merger_{store_, transfers_, slots_, jobs_, now_};
  RowServer rows_{store_, merger_, scheduler_, transfers_, now_};

  PhaseRunner phases_{residency_, processes_, now_};
  Recall recall_;
  KeptCores cores_;
  Sampling sampling_{jobs_, processes_, now_};

  std::vector<Job*> active_jobs_;
  std::array<FetchResult, 64> results_{};
  bool progressed_ = false;
  bool is_host_busy_ = false;
  Instant next_tick_;
  Instant deadline_;
};

}  // namespace far
