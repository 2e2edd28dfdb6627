// The part of Roster that keeps processes in the state directory, and takes them back from it.

#include <set>

#include "base/log.h"
#include "client/pager/layout.h"
#include "client/pager/limits.h"
#include "client/pager/roster.h"
#include "client/pager/secrets.h"

namespace far {
namespace {

constexpr Duration kSaveRetry = std::chrono::seconds(1);

constexpr std::string_view kWasDamaged = "its tables in the state directory were damaged";
constexpr std::string_view kWasFull = "the state directory was full when the last fard ended";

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

/// What a checksum cannot tell: whether the copy fits its job and the store.
bool makes_sense(const Context& context, const Job& job, const SavedRecords& records) {
  const SavedProcess& saved = context.tables.processes[records.process];
  const ProcessRecord& record = saved.record();
  const auto is_region = [&](std::uint32_t place) {
    const Region region = context.tables.regions[place].region();
    return !region.range.empty() && region.range.end <= kDisplacedSpace.end &&
           region.traits.section < job.sections.size() &&
           are_flags(region.traits.undecidable, region.traits.pinned);
  };
  std::set<PageNumber> firsts;
  const auto is_chunk = [&](std::uint32_t place) {
    const ChunkRecord& chunk = context.tables.chunks[place];
    return chunk.first == chunk.first.rounded_down(kChunkPages) &&
           chunk.first < kDisplacedSpace.end && firsts.insert(chunk.first).second &&
           std::ranges::all_of(chunk.slots, [&](Slot slot) {
             return slot == Slot::none || context.store.is_valid(slot);
           });
  };
  return saved.owner <= Tables::kMostProcesses && record.job_id == job.record.id &&
         are_flags(record.has_channel, record.remap_prepared, record.undecidable,
                   record.has_undecidable_regions, record.tables_lost, record.torn, record.has_pins,
                   record.unchecked, record.awaits_parent, record.has_own_gate,
                   record.changes.has_remap, record.changes.overflowed) &&
         std::ranges::all_of(saved.journal, is_possible) &&
         std::ranges::all_of(records.regions, is_region) &&
         std::ranges::all_of(records.chunks, is_chunk);
}

void take_back(Context& context, Process& process, SavedRecords& records) {
  process.mirror.adopt(records);
  const RecordFile<RegionRecord>& regions = context.tables.regions;
  std::ranges::sort(records.regions, {},
                    [&](std::uint32_t place) { return regions[place].range.first; });
  for (const std::uint32_t place : records.regions) {
    process.has_displaced = process.has_displaced || kDisplacedSpace.overlaps(regions[place].range);
    process.regions.recover(regions[place].region());
  }
  for (const std::uint32_t place : records.chunks) {
    process.pages.recover(context.tables.chunks[place]);
    for (const Slot slot : context.tables.chunks[place].slots) {
      if (slot == Slot::none) continue;
      context.store.retain(slot);
      process.slots += Pages{1};
    }
  }
  process.remote = process.slots;
  settle_bill(context, process);
}

template <typename Record, typename IsClaimed>
void release_unclaimed(RecordFile<Record>& file, IsClaimed is_claimed) {
  for (std::uint32_t place = 0; place < file.size(); ++place) {
    if (file[place].owner != 0 && !is_claimed(file[place].owner, place)) file.release(place);
  }
}

std::uint64_t size_of_copy(const Process& process) {
  return Mirror::bytes_for(process.regions.size(), process.pages.chunk_count());
}

void report_saving(Job& job, const Process* unsaved) {
  std::string& report = job.limits_met[Resource::state_bytes];
  if (report.empty() == (unsaved == nullptr)) return;
  if (unsaved == nullptr) {
    report.clear();
    return log::info("job \"{}\" ({}) can outlive a restart again", job.name, job.command);
  }
  const bool is_past_share = job.account.room(Resource::state_bytes) < size_of_copy(*unsaved);
  report = fmt::format(
      "{}, so a restart of fard would stop some of the job's processes; give that file system more "
      "room",
      is_past_share ? job.account.describe_limit(Resource::state_bytes)
                    : "fard's state directory is full");
  log::warning("job \"{}\" ({}) of user {}: {}", job.name, job.command, job.user, report);
}

}  // namespace

void Roster::save(Process& process) {
  process.mirror.save(process.regions.size(), process.pages.chunk_count(), [&] {
    process.regions.save();
    process.pages.save();
  });
}

void Roster::save_the_rest(bool at_once) {
  const bool retries = at_once || context_.now >= next_save_;
  std::map<const Job*, const Process*> unsaved;
  for (const auto& process : processes_) {
    if (!process || process->gone) continue;
    if (retries && !process->mirror.is_saved()) save(*process);
    if (!process->mirror.is_saved()) unsaved[&process->job] = process.get();
  }
  if (retries) next_save_ = context_.now + kSaveRetry;
  for (const auto& [index, job] : jobs_) {
    const auto found = unsaved.find(job.get());
    report_saving(*job, found == unsaved.end() ? nullptr : found->second);
  }
}

void Roster::recover() {
  RecordFile<JobRecord>& jobs = context_.tables.jobs;
  require_sound(jobs.size() > 0 || context_.tables.processes.size() == 0, "its jobs are missing");
  for (std::uint32_t index = 0; index < jobs.size(); ++index) {
    const JobRecord& job = jobs[index];
    if (job.owner == 0) continue;
    require_sound(are_flags(job.follows, job.recalled, job.held), "a job makes no sense");
    place_job(index);
  }
  recover_processes();
  for (ProcessId id = 1; id <= Tables::kMostProcesses; ++id) {
    if (context_.tables.stubs[id - 1].owner != 0 && find(id) == nullptr) recover_stub(id);
  }
  for (std::uint32_t index = 0; index < jobs.size(); ++index) {
    if (jobs[index].owner != 0 && !jobs[index].held) close_if_unused(*jobs_[index]);
  }
}

void Roster::recover_processes() {
  Tables& tables = context_.tables;
  std::map<ProcessId, SavedRecords> found = find_saved(tables);
  for (auto& [id, records] : found) {
    const auto job = jobs_.find(tables.processes[records.process].record().job);
    if (job != jobs_.end() && is_intact(tables, records) &&
        makes_sense(context_, *job->second, records)) {
      take_back(context_, place(id, *job->second), records);
    }
  }
  release_unclaimed(tables.processes, [&](ProcessId id, std::uint32_t at) {
    return find(id) != nullptr && found.at(id).process == at;
  });
  const auto has_process = [&](ProcessId id, std::uint32_t) { return find(id) != nullptr; };
  release_unclaimed(tables.regions, has_process);
  release_unclaimed(tables.chunks, has_process);
}

void Roster::recover_stub(ProcessId id) {
  const StubRecord stub = context_.tables.stubs[id - 1];
  const std::string_view cause = stub.lacks_room != 0 ? kWasFull : kWasDamaged;
  const auto job = jobs_.find(stub.owner - 1);
  log::error("job \"{}\": a process is stopped, since {}",
             job == jobs_.end() ? "?" : job->second->name, cause);
  lost_.emplace_back(stub.token, cause);
  // One with an evictor is told when it calls.
  if (stub.has_channel != 0 || job == jobs_.end() || find_by_identity(stub.identity) != nullptr ||
      !kUserSpace.contains(stub.identity_page)) {
    context_.tables.stubs[id - 1].owner = 0;
    return;
  }
  // Any other must be found and sent SIGBUS, or it would wait for good.
  Process& process = place(id, *job->second);
  *process.mirror.edit() = {.job = process.job.index,
                            .job_id = process.job.record.id,
                            .undecidable = true,
                            .tables_lost = true,
                            .identity = stub.identity,
                            .gate_identity = stub.gate_identity,
                            .holder_identity = stub.holder_identity,
                            .token = tokens_(),
                            .identity_page = stub.identity_page};
  save(process);
}

std::optional<std::string_view> Roster::why_lost(const shim::Token& token) const {
  for (const auto& [known, cause] : lost_) {
    if (is_same_secret(known, token)) return cause;
  }
  return std::nullopt;
}

}  // namespace far
