#include "client/pager/tables/recovery.h"

#include <set>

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

/// What a checksum cannot tell: whether the copy fits its job and the store.
bool makes_sense(const Tables& tables, const PageStore& store, const SavedRecords& records,
                 std::size_t sections) {
  const SavedProcess& saved = tables.processes[records.process];
  const ProcessRecord& record = saved.record();
  const auto is_region = [&](std::uint32_t number) {
    const Region region = tables.regions[number].region();
    return !region.range.empty() && region.range.end <= kParkedSpace.end &&
           region.traits.section < sections &&
           are_flags(region.traits.undecidable, region.traits.kept_local,
                     region.traits.is_allocators);
  };
  std::set<PageNumber> firsts;
  const auto is_chunk = [&](std::uint32_t number) {
    const ChunkRecord& chunk = tables.chunks[number];
    return chunk.first == chunk.first.rounded_down(kChunkPages) && chunk.first < kParkedSpace.end &&
           firsts.insert(chunk.first).second && std::ranges::all_of(chunk.slots, [&](Slot slot) {
             return slot == Slot::none || store.is_valid(slot);
           });
  };
  return saved.used_by <= Tables::kMostProcesses && record.job_id == tables.jobs[record.job].id &&
         are_flags(record.has_channel, record.remap_prepared, record.undecidable,
                   record.has_undecidable_regions, record.tables_lost, record.torn,
                   record.has_kept_local, record.unchecked, record.awaits_parent,
                   record.has_own_gate, record.holder_is_mapped, record.has_task,
                   record.changes.has_remap, record.changes.overflowed,
                   record.changes.has_forgotten) &&
         std::ranges::all_of(saved.journal, is_possible) &&
         std::ranges::all_of(records.regions, is_region) &&
         std::ranges::all_of(records.all_chunks(tables), is_chunk);
}

template <typename Record, typename IsClaimed>
void release_unclaimed(RecordFile<Record>& file, IsClaimed is_claimed) {
  for (std::uint32_t number = 0; number < file.size(); ++number) {
    if (file[number].used_by != 0 && !is_claimed(file[number].used_by, number))
      file.release(number);
  }
}

}  // namespace

void check_job_records(const Tables& tables) {
  require_sound(tables.jobs.size() > 0 || tables.processes.size() == 0, "its jobs are missing");
  for (std::uint32_t number = 0; number < tables.jobs.size(); ++number) {
    const JobRecord& job = tables.jobs[number];
    require_sound(job.used_by == 0 || are_flags(job.follows, job.recalled, job.held),
                  "a job makes no sense");
  }
}

std::map<ProcessId, SavedRecords> select_sound_copies(
    Tables& tables, const PageStore& store,
    const std::function<std::size_t(std::uint32_t job)>& sections_of) {
  std::map<ProcessId, SavedRecords> copies = find_saved(tables);
  std::erase_if(copies, [&](const auto& copy) {
    const SavedRecords& records = copy.second;
    const std::uint32_t job = tables.processes[records.process].record().job;
    return job >= tables.jobs.size() || tables.jobs[job].used_by == 0 ||
           !is_intact(tables, records) || !makes_sense(tables, store, records, sections_of(job));
  });
  release_unclaimed(tables.processes, [&](ProcessId id, std::uint32_t number) {
    return copies.contains(id) && copies.at(id).process == number;
  });
  const auto has_process = [&](ProcessId id, std::uint32_t) { return copies.contains(id); };
  release_unclaimed(tables.regions, has_process);
  std::set<std::uint32_t> links;
  std::set<std::uint32_t> shared;
  for (const auto& [id, records] : copies) {
    links.insert(records.links.begin(), records.links.end());
    for (const std::uint32_t link : records.links) shared.insert(tables.links[link].chunk);
  }
  release_unclaimed(tables.links,
                    [&](ProcessId, std::uint32_t number) { return links.contains(number); });
  release_unclaimed(tables.chunks, [&](ProcessId id, std::uint32_t number) {
    return copies.contains(id) || shared.contains(number);
  });
  return copies;
}

}  // namespace far
