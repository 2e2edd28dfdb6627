#include "client/pager/roster.h"

#include "base/log.h"
#include "client/pager/secrets.h"

namespace far {
namespace {

void require_room(const Account& account, Resource resource) {
  if (account.room(resource) == 0) throw Error("{}", account.describe_limit(resource));
}

void require_room_for_process(const Account& account) {
  require_room(account, Resource::connections);
  require_room(account, Resource::table_bytes);
}

Job& join_by_key(const std::map<std::uint32_t, std::unique_ptr<Job>>& jobs,
                 const shim::Hello& hello) {
  for (const auto& [index, job] : jobs) {
    if (!is_admitted(hello, job->record.hello.key, job->name)) continue;
    require_room_for_process(job->account);
    ++job->holders;
    return *job;
  }
  throw Error("{}", kUnknownKey);
}

}  // namespace

Job& Roster::open_job(std::uint32_t user, const shim::Hello& hello, Bytes default_budget, Pod pod) {
  if (hello.entry == shim::Entry::by_key) return join_by_key(jobs_, hello);
  const Owner owner{user, pod};
  const Account& account = accounts_.of(owner);
  require_room_for_process(account);
  for (const auto& [index, job] : jobs_) {
    if (job->owner() != owner || job->name.empty() || job->name != hello.job.view()) continue;
    ++job->holders;
    return *job;
  }
  require_room(account, Resource::jobs);
  const JobConfig config = parse_job_config(
      hello.config.view(), hello.config_name.view(),
      {hello.local == Bytes{} ? std::nullopt : std::optional(hello.local), default_budget});
  if (!context_.tables.jobs.reserve(1).ok()) {
    if (jobs_.size() < Tables::kMostJobs) {
      throw Error("fard's state directory is full, so it takes no new job; make room in it");
    }
    throw Error("a worker of fard takes {} jobs", Tables::kMostJobs);
  }
  const std::uint32_t index = context_.tables.jobs.allocate();
  JobRecord& record = context_.tables.jobs[index];
  record.user = user;
  record.pod = pod;
  record.id = static_cast<std::uint32_t>(tokens_()[1]);
  record.hello = hello;
  record.hello.local = to_bytes(config.local);
  if (hello.key == shim::Token{}) record.hello.key = tokens_();
  order_stores();
  record.owner = 1;
  Job& job = place_job(index);
  job.holders = 1;
  return job;
}

Job& Roster::place_job(std::uint32_t index) {
  JobRecord& record = context_.tables.jobs[index];
  auto job = std::make_unique<Job>(index, record, accounts_.of({record.user, record.pod}));
  if (job->account.is_limited()) job->user_buffers = &buffer_tallies_[job->user];
  return *(jobs_[index] = std::move(job));
}

std::optional<std::string> Roster::why_not_reserve(const Job& job, Pages size) const {
  const Pages more = size.beyond(Pages{job.bill.amount(Resource::reserved_pages)});
  if (!context_.sharing.hosts_nodes || more.count <= job.account.room(Resource::reserved_pages)) {
    return {};
  }
  return job.account.describe_limit(Resource::reserved_pages);
}

void Roster::bill_reserve(Job& job, Pages wished) const {
  if (!context_.sharing.hosts_nodes) return;
  job.bill.set(Resource::reserved_pages, std::max(job.record.reserved, wished).count);
}

void Roster::release_job(Job& job) {
  --job.holders;
  close_if_unused(job);
}

void Roster::close_if_unused(Job& job) {
  if (job.holders > 0 || job.processes > 0) return;
  for (const Section& section : job.sections) ended_.counters += section.counters;
  ended_.lost += job.lost;
  context_.scheduler.leave(job.seat);
  const std::uint32_t index = job.index;
  context_.tables.jobs.release(index);
  jobs_.erase(index);
}

Process& Roster::place(ProcessId id, Job& job) {
  if (processes_.size() < id) processes_.resize(id);
  ++job.processes;
  ++job.processes_ever;
  ++process_count_;
  return *(processes_[id - 1] = std::make_unique<Process>(context_.tables, id, job));
}

bool Roster::has_room_for_process() {
  const bool is_full = process_count_ == Tables::kMostProcesses;
  if (!std::exchange(was_full_, is_full) && is_full) {
    log::warning("a worker has {} processes, so new ones are refused and forks wait",
                 process_count_);
  }
  return !is_full;
}

Process& Roster::add_process(Job& job, std::unique_ptr<AddressSpace> space,
                             PageNumber identity_page) {
  if (!has_room_for_process()) {
    throw Error("a worker of fard takes {} processes", Tables::kMostProcesses);
  }
  const auto free = std::ranges::find(processes_, nullptr, &std::unique_ptr<Process>::get);
  Process& process = place(static_cast<ProcessId>(free - processes_.begin()) + 1, job);
  *process.mirror.edit() = {.job = job.index,
                            .job_id = job.record.id,
                            .identity = space->identity(),
                            .token = tokens_(),
                            .identity_page = identity_page};
  process.space = std::move(space);
  process.space->report_as(process);
  return process;
}

void Roster::remove_process(Process& process) {
  Job& job = process.job;
  const std::uint32_t index = process.id - 1;
  process.mirror.erase();
  processes_[index].reset();
  --process_count_;
  --job.processes;
  close_if_unused(job);
}

Process* Roster::find(ProcessId id) const {
  return id > 0 && id <= processes_.size() ? processes_[id - 1].get() : nullptr;
}

Process* Roster::find(const shim::Token& token) const {
  for (const auto& process : processes_) {
    if (process && is_same_secret(process->record.token, token)) return process.get();
  }
  return nullptr;
}

Process* Roster::find_by_identity(std::uint64_t identity) const {
  const auto found = std::ranges::find_if(processes_, [&](const auto& process) {
    return process && process->record.identity == identity;
  });
  return found == processes_.end() ? nullptr : found->get();
}

}  // namespace far
