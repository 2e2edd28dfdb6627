#include "client/pager/layout/process_registry.h"

#include "base/log.h"
#include "client/pager/jobs/secrets.h"
#include "client/pager/tables/recovery.h"

namespace far {
namespace {

constexpr Duration kSaveRetry = std::chrono::seconds(1);

template <typename Wanted>
Process* first_of(const std::vector<std::unique_ptr<Process>>& processes, Wanted wanted) {
  const auto found =
      std::ranges::find_if(processes, [&](const auto& any) { return any && wanted(*any); });
  return found == processes.end() ? nullptr : found->get();
}

}  // namespace

ProcessRegistry::ProcessRegistry(Tables& tables, PatchedStore& store, JobRegistry& jobs,
                                 TokenSource tokens)
    : tables_(tables), store_(store), jobs_(jobs), tokens_(std::move(tokens)) {
  const auto sections_of = [&](std::uint32_t job) { return jobs.find(job)->sections.size(); };
  PageTable::SharedChunks shared;
  for (auto& [id, records] : select_sound_copies(tables, store, sections_of)) {
    Process& process = insert(id, *jobs.find(tables.processes[records.process].record().job));
    process.recover(tables, records, shared);
    process.fence.set_parked(process.regions.first_within(kParkedSpace).has_value());
    process.update_bill(0, {});
  }
  for (ProcessId id = 1; id <= Tables::kMostProcesses; ++id) {
    if (tables.stubs[id - 1].used_by != 0 && find(id) == nullptr) recover_stub(id);
  }
  for (Job* job : jobs.all()) {
    if (!job->record.held) jobs.close_if_unused(*job);
  }
}

void ProcessRegistry::recover_stub(ProcessId id) {
  const StubRecord stub = tables_.stubs[id - 1];
  const std::string_view cause = stub.lacks_room != 0
                                     ? "the state directory was full when the last fard ended"
                                     : "its tables in the state directory were damaged";
  Job* job = jobs_.find(stub.used_by - 1);
  log::error("job \"{}\": a process is stopped, since {}", job == nullptr ? "?" : job->name, cause);
  lost_.emplace_back(stub.token, cause);
  // One with an evictor is told when it calls.
  if (stub.has_channel != 0 || job == nullptr || find_by_identity(stub.identity) != nullptr ||
      !kUserSpace.contains(stub.identity_page)) {
    tables_.stubs[id - 1].used_by = 0;
    return;
  }
  // Any other must be found and sent SIGBUS, or it would wait for good.
  Process& process = insert(id, *job);
  *process.mirror.edit() = {.job = job->index,
                            .job_id = job->record.id,
                            .undecidable = true,
                            .tables_lost = true,
                            .identity = stub.identity,
                            .gate_identity = stub.gate_identity,
                            .holder_identity = stub.holder_identity,
                            .token = tokens_(),
                            .identity_page = stub.identity_page};
  process.save();
}

Process& ProcessRegistry::insert(ProcessId id, Job& job) {
  if (processes_.size() < id) processes_.resize(id);
  JobRegistry::add_process(job);
  ++count_;
  return *(processes_[id - 1] = std::make_unique<Process>(tables_, store_, id, job, active_));
}

bool ProcessRegistry::has_room() {
  const bool is_full = count_ == Tables::kMostProcesses;
  if (!std::exchange(was_full_, is_full) && is_full) {
    log::warning("a worker has {} processes, so new ones are refused and forks wait", count_);
  }
  return !is_full;
}

Process& ProcessRegistry::add(Job& job, std::unique_ptr<AddressSpace> space,
                              PageNumber identity_page) {
  if (!has_room()) throw Error("a worker of fard takes {} processes", Tables::kMostProcesses);
  const auto free = std::ranges::find(processes_, nullptr, &std::unique_ptr<Process>::get);
  Process& process = insert(static_cast<ProcessId>(free - processes_.begin()) + 1, job);
  *process.mirror.edit() = {.job = job.index,
                            .job_id = job.record.id,
                            .identity = space->identity(),
                            .token = tokens_(),
                            .identity_page = identity_page};
  set_space(process, std::move(space));
  return process;
}

void ProcessRegistry::set_space(Process& process, std::unique_ptr<AddressSpace> space) {
  process.space_ = std::move(space);
  process.space->report_as(process);
  process.activate();
}

void ProcessRegistry::remove(Process& process) {
  Job& job = process.job;
  std::erase(active_, &process);
  process.mirror.erase();
  processes_[process.id - 1].reset();
  --count_;
  jobs_.remove_process(job);
}

void ProcessRegistry::save_the_rest(std::optional<Instant> now) {
  const bool retries = !now || *now >= next_save_;
  if (retries && now) next_save_ = *now + kSaveRetry;
  std::map<const Job*, std::uint64_t> lacking;
  for (Process* process : all([](const Process& any) { return !any.mirror.is_saved(); })) {
    if (process->fence.has_ended()) continue;
    if (retries) process->save();
    if (process->mirror.is_saved()) continue;
    lacking[&process->job] =
        Mirror::bytes_for(process->regions.size(), process->pages.chunk_count());
  }
  for (Job* job : jobs_.all()) job->quota.report_unsaved(lacking.contains(job) ? lacking[job] : 0);
}

Process* ProcessRegistry::find(ProcessId id) const {
  return id > 0 && id <= processes_.size() ? processes_[id - 1].get() : nullptr;
}

Process* ProcessRegistry::find(const shim::Token& token) const {
  return first_of(processes_, [&](const Process& any) {
    return shim::is_same_secret(any.record.token, token);
  });
}

Process* ProcessRegistry::find_by_identity(std::uint64_t identity) const {
  return first_of(processes_, [&](const Process& any) { return any.record.identity == identity; });
}

std::optional<std::string_view> ProcessRegistry::why_lost(const shim::Token& token) const {
  for (const auto& [known, cause] : lost_) {
    if (shim::is_same_secret(known, token)) return cause;
  }
  return std::nullopt;
}

std::vector<Process*> ProcessRegistry::all() const {
  return all([](const Process&) { return true; });
}

std::vector<Process*> ProcessRegistry::of(const Job& job) const {
  return all([&](const Process& any) { return &any.job == &job; });
}

std::vector<Process*> ProcessRegistry::unborn_children_of(const Process& parent) const {
  return all(
      [&](const Process& any) { return any.record.parent_identity == parent.record.identity; });
}

std::vector<Process*> ProcessRegistry::children_awaiting(const Process& parent) const {
  std::vector<Process*> children = unborn_children_of(parent);
  std::erase_if(children, [](const Process* child) { return !child->record.awaits_parent; });
  return children;
}

}  // namespace far
