#include "client/pager/roster.h"

#include "client/pager/layout.h"
#include "client/pager/limits.h"
#include "client/pager/secrets.h"

namespace far {
namespace {

void require_sound(bool sound, std::string_view what) {
  if (sound) return;
  throw Error(
      "the state directory is damaged: {}; stop the programs that used it, and then empty it",
      what);
}

/// A damaged file can put any byte in a bool, and it must not be read as one before this.
template <typename... Flags>
bool are_flags(const Flags&... flags) {
  return ((*reinterpret_cast<const unsigned char*>(&flags) <= 1) && ...);
}

bool is_possible(const UserfaultMessage& message) {
  if (message.kind != UserfaultMessage::Kind::remap) return true;
  const PageRange source = message.remap_source();
  const PageNumber target = message.remap_target();
  return source.end <= kUserSpace.end && target < kUserSpace.end && !source.contains(target);
}

void check_records(const Tables& tables) {
  for (std::uint32_t index = 0; index < tables.jobs.size(); ++index) {
    const JobRecord& job = tables.jobs[index];
    require_sound(job.owner == 0 || are_flags(job.follows, job.recalled, job.held),
                  "a job makes no sense");
  }
  for (std::uint32_t index = 0; index < tables.processes.size(); ++index) {
    const ProcessRecord& record = tables.processes[index];
    if (record.owner == 0) continue;
    require_sound(
        are_flags(record.complete, record.has_channel, record.remap_prepared, record.undecidable,
                  record.has_undecidable_regions, record.torn, record.has_pins, record.unchecked,
                  record.awaits_parent, record.has_own_gate, record.holder_is_mapped,
                  record.changes.has_remap, record.changes.overflowed) &&
            std::ranges::all_of(record.journal, is_possible),
        "a process makes no sense");
  }
}

void require_room(const Account& account, Resource resource) {
  if (account.room(resource) == 0) throw Error("{}", account.describe_limit(resource));
}

void require_room_for_process(const Account& account) {
  require_room(account, Resource::connections);
  require_room(account, Resource::table_bytes);
  require_room(account, Resource::state_bytes);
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

Job& Roster::open_job(std::uint32_t user, const shim::Hello& hello, Bytes default_budget) {
  if (hello.entry == shim::Entry::by_key) return join_by_key(jobs_, hello);
  const Account& account = accounts_.of(user);
  require_room_for_process(account);
  for (const auto& [index, job] : jobs_) {
    if (job->user != user || job->name.empty() || job->name != hello.job.view()) continue;
    ++job->holders;
    return *job;
  }
  require_room(account, Resource::jobs);
  const JobConfig config = parse_job_config(
      hello.config.view(), hello.config_name.view(),
      {hello.local == Bytes{} ? std::nullopt : std::optional(hello.local), default_budget});
  if (!context_.tables.jobs.reserve(1).ok()) {
    throw Error("fard has no room for another job: it takes {}, and needs space in --state-dir",
                Tables::kMostJobs);
  }
  const std::uint32_t index = context_.tables.jobs.allocate();
  JobRecord& record = context_.tables.jobs[index];
  record.user = user;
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
  auto job = std::make_unique<Job>(index, record, accounts_.of(record.user));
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

Process& Roster::add_process(Job& job, std::unique_ptr<AddressSpace> space,
                             PageNumber identity_page) {
  const ProcessId id = context_.tables.processes.allocate() + 1;
  Process& process = place(id, job);
  process.record.identity = space->identity();
  process.record.token = tokens_();
  process.record.identity_page = identity_page;
  order_stores();
  process.record.owner = job.index + 1;
  order_stores();
  process.space = std::move(space);
  process.space->report_as(process);
  return process;
}

void Roster::remove_process(Process& process) {
  Job& job = process.job;
  const std::uint32_t index = process.id - 1;
  context_.tables.processes.release(index);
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

void Roster::recover() {
  check_records(context_.tables);
  RecordFile<JobRecord>& jobs = context_.tables.jobs;
  for (std::uint32_t index = 0; index < jobs.size(); ++index) {
    if (jobs[index].owner != 0) place_job(index);
  }
  recover_processes();
  recover_regions();
  recover_chunks();
  for (const auto& process : processes_) {
    if (process) settle_bill(context_, *process);
  }
  // Last, so that a kill cannot leave records whose owner's number is free again.
  RecordFile<ProcessRecord>& processes = context_.tables.processes;
  for (std::uint32_t index = 0; index < processes.size(); ++index) {
    if (processes[index].owner != 0 && !processes[index].complete) processes.release(index);
  }
  for (std::uint32_t index = 0; index < jobs.size(); ++index) {
    if (jobs[index].owner != 0 && !jobs[index].held) close_if_unused(*jobs_[index]);
  }
}

void Roster::recover_processes() {
  const RecordFile<ProcessRecord>& records = context_.tables.processes;
  for (std::uint32_t index = 0; index < records.size(); ++index) {
    if (records[index].owner == 0 || !records[index].complete) continue;
    const auto job = jobs_.find(records[index].owner - 1);
    require_sound(job != jobs_.end(), "a process has no job");
    place(index + 1, *job->second);
  }
}

void Roster::recover_regions() {
  RecordFile<RegionRecord>& records = context_.tables.regions;
  std::vector<std::uint32_t> used;
  for (std::uint32_t index = 0; index < records.size(); ++index) {
    if (records[index].owner != 0) used.push_back(index);
  }
  std::ranges::sort(used, {}, [&](std::uint32_t index) { return records[index].range.first; });
  for (const std::uint32_t index : used) {
    const RegionRecord& record = records[index];
    Process* process = find(record.owner);
    if (process == nullptr) {
      require_sound(is_unfinished(record.owner), "a region has no process");
      records.release(index);
      continue;
    }
    require_sound(!record.range.empty() && record.range.end <= kDisplacedSpace.end &&
                      are_flags(record.traits.undecidable, record.traits.pinned) &&
                      record.traits.section < process->job.sections.size(),
                  "a region makes no sense");
    process->has_displaced = process->has_displaced || kDisplacedSpace.overlaps(record.range);
    process->regions.recover(index);
  }
}

void Roster::recover_chunks() {
  RecordFile<ChunkRecord>& records = context_.tables.chunks;
  for (std::uint32_t index = 0; index < records.size(); ++index) {
    ChunkRecord& chunk = records[index];
    if (chunk.owner == 0) continue;
    Process* process = find(chunk.owner);
    if (process == nullptr) {
      require_sound(is_unfinished(chunk.owner), "a page table has no process");
      records.release(index);
      continue;
    }
    require_sound(chunk.first == chunk.first.rounded_down(kChunkPages) &&
                      chunk.first < kDisplacedSpace.end && !process->pages.find(chunk.first),
                  "a page table has a wrong address");
    process->pages.recover(index);
    for (PageEntry& entry : chunk.entries) {
      entry.set_absent(Ghost::none);
      if (entry.slot == Slot::none) continue;
      require_sound(context_.store.is_valid(entry.slot), "a page is in a slot that is not leased");
      context_.store.retain(entry.slot);
      process->remote += Pages{1};
      process->slots += Pages{1};
    }
  }
}

bool Roster::is_unfinished(ProcessId id) const {
  const RecordFile<ProcessRecord>& records = context_.tables.processes;
  return id <= records.size() && records[id - 1].owner != 0;
}

}  // namespace far
