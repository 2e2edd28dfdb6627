// What the daemon and the layout tell the Pager between its steps. Each goes to the rooms
// concerned.

#include "base/log.h"
#include "client/pager/advice/hints.h"
#include "client/pager/evict/footprint.h"
#include "client/pager/pager.h"
#include "client/pager/rows/cache_sizes.h"
#include "client/pager/runahead/presence.h"

namespace far {

Pager::Pager(Tables& tables, PageStore& store, const TokenSource& tokens,
             const PagerOptions& options)
    : store_(store, tables.patches, options.patch_log),
      scheduler_(options.fair),
      jobs_(tables, scheduler_, tokens, options.accounts, options.on_host_nodes),
      processes_(tables, store_, jobs_, tokens),
      events_(*this, mappings_, forks_, processes_, options.quirks, now_),
      recall_(residency_, jobs_, processes_, options.available_memory,
              options.keep_cores > Duration{}, now_),
      cores_(store_, transfers_, residency_, options.keep_cores, now_) {
  store_.finish_recovery();
  store_.add_memory(transfers_.memory());
}

void Pager::replay_journals(const EventReader::KeptChild& kept, Instant now) {
  now_ = now;
  for (Process* process : processes_.all()) events_.replay(*process, kept);
}

Process& Pager::attach(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page) {
  Process& process = processes_.add(job, std::move(space), identity_page);
  process.save();
  EvictorLink::update_bill(process);
  next_tick_ = {};
  return process;
}

void Pager::resume(Process& process, std::unique_ptr<AddressSpace> space) {
  ProcessRegistry::set_space(process, std::move(space));
  RowServer::inherit(process);
  if (const shim::Channel* channel = process.channel()) {
    if (channel->age_of_tables > process.mirror.age() ||
        channel->age_of_patches > store_.age_at_start()) {
      log::error(
          "{}: the state directory holds an old copy of a process's tables, so its far pages raise "
          "SIGBUS",
          process.job.label);
      process.mirror.edit()->tables_lost = true;
      mappings_.give_up_on(process);
    }
  }
  evictors_.inherit(process);
  outdate_discards(process);
  process.pages.view(
      kUserSpace, [&](PageRange part, std::span<const PageEntry>) { process.survey.doubt(part); });
  for (const Region& region : process.regions.within(kUserSpace)) {
    if (region.range.size() <= to_pages(gib(16))) process.survey.doubt(region.range);
  }
  // Faults that the last daemon read are raised again.
  process.space->wake(kOrdinaryAddresses);
  EventReader::on_readable(process);
  next_tick_ = {};
}

void Pager::drop(Process& process) {
  slots_.note_shortage(process.job, process);
  sample_footprint(process);
  cores_.on_exit(process);
  if (process.fence.has_task()) evictors_.abandon(process);
  cache_sizes::forget(process);
  mappings_.drop_all(process);
  residency_.forget(process);
  rows_.forget(process);
  processes_.remove(process);
}

void Pager::drop_ended(const Job* only) {
  for (Process* process : only == nullptr ? processes_.all() : processes_.of(*only)) {
    if (!process->space || !process->fence.may_be_dropped()) continue;
    if (process->space->check_quiet().code == ESRCH) drop(*process);
  }
}

Process* Pager::find_live(ProcessId id) const {
  Process* process = processes_.find(id);
  return process != nullptr && process->space ? process : nullptr;
}

void Pager::on_readable(ProcessId id) {
  if (Process* process = find_live(id)) EventReader::on_readable(*process);
}

void Pager::on_fork_at_gate(ProcessId id) {
  if (Process* process = find_live(id)) ForkCheck::on_fork_at_gate(*process);
}

void Pager::on_nudge(ProcessId id) {
  if (Process* process = find_live(id)) EvictorLink::on_nudge(*process);
}

void Pager::on_disconnect(ProcessId id) {
  Process* process = find_live(id);
  if (process == nullptr) return;
  EvictorLink::on_disconnect(*process);
  next_tick_ = std::min(next_tick_, now_ + std::chrono::milliseconds(1));
}

void Pager::on_findings(ProcessId id) {
  if (Process* process = find_live(id)) Runahead::on_findings(*process);
}

void Pager::set_budget(Job& job, Bytes size) {
  job.set_budget(size);
  recall_.on_ended(job);
  next_tick_ = {};
}

void Pager::set_automatic(Job& job, Percentage max_stall) {
  job.set_automatic(max_stall);
  recall_.on_ended(job);
  next_tick_ = {};
}

void Pager::start_recall(Job& job) {
  recall_.start(job);
  next_tick_ = {};
}

void Pager::probe(const Job& job, const shim::AskTrace::Probe& probe) {
  Process* process = processes_.find(static_cast<ProcessId>(probe.process));
  if (process == nullptr || &process->job != &job || !kUserSpace.contains(probe.page)) return;
  if (process->fence.may_evict())
    WorkQueue::add(*process, WorkQueue::Action::evict, only(probe.page));
}

bool Pager::awaits_evictor() const {
  return std::ranges::any_of(processes_.active(), [](const Process* process) {
    return EvictorLink::task_of(*process).runs.size() > shim::kTaskChunks &&
           (EventReader::is_readable(*process) || Faults::has_work(*process));
  });
}

std::set<const Job*> Pager::waiting_jobs() const {
  std::set<const Job*> jobs;
  for (const Process* process : processes_.active()) {
    if (Faults::has_work(*process)) jobs.insert(&process->job);
  }
  for (const Transfer& transfer : transfers_.all()) {
    if (transfer.process != nullptr && transfer.waiters > 0) jobs.insert(&transfer.process->job);
  }
  return jobs;
}

void Pager::on_fault(Process& process, PageNumber page, std::uint32_t thread) {
  installer_.note_fault();
  if (process.job.sampler) process.job.sampler->on_fault({process.id, page}, thread);
  faults_.add(process, page, thread);
}

void Pager::before_mappings_change(Process& process) { take_hints_before_event(process); }

void Pager::on_vacated(Process& process, PageRange range) {
  installer_.cancel(process, range);
  WorkQueue::cancel(process, WorkQueue::Action::prefetch, range);
  forget_presence(process, range);
  if (AwayPages* away = AwayPages::of(process)) away->remove(range);
  residency_.clear(process, range);
}

void Pager::on_present(Process& process, PageRange range) { residency_.adopt(process, range); }

}  // namespace far
