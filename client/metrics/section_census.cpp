#include "client/metrics/section_census.h"

#include <map>

#include "base/shared_query.h"

namespace far {
namespace {

/// A walk through the page tables of a worker's jobs that have sections.
class Census {
 public:
  /// Reads the next slice, and returns whether there is more.
  bool advance(const ProcessRegistry& processes) {
    for (std::size_t step = 0; step < kChunksInSlice; ++step) {
      if (process_ > processes.last_id()) return false;
      const Process* process = processes.find(process_);
      if (process != nullptr && process->job.sections.size() > 1 && count_chunk(*process)) continue;
      ++process_;
      next_ = {};
    }
    return true;
  }

  Pages remote(std::uint32_t job, std::size_t section) { return remote_[{job, section}]; }

 private:
  /// 256 KiB of tables.
  static constexpr std::size_t kChunksInSlice = 64;

  /// Returns false if the process has no more.
  bool count_chunk(const Process& process) {
    const std::optional<PageNumber> first = process.pages.first_chunk_from(next_);
    if (!first || *first >= kUserSpace.end) return false;
    next_ = *first + kChunkPages;
    for (const Region& region : process.regions.within({*first, next_})) {
      if (region.traits.section == 0) continue;
      process.pages.view(region.range, [&](PageRange, std::span<const PageEntry> entries) {
        const auto count = std::ranges::count_if(entries, [](const PageEntry& entry) {
          return entry.slot != Slot::none && !entry.local();
        });
        remote_[{process.job.record.id, region.traits.section}] += Pages(count);
      });
    }
    return true;
  }

  ProcessId process_ = 1;
  PageNumber next_;
  /// By a job's id and a section's number.
  std::map<std::pair<std::uint32_t, std::size_t>, Pages> remote_;
};

}  // namespace

void count_remote_by_section(Worker& worker, WorkerSnapshot& snapshot) {
  bool more = false;
  for (JobSnapshot& job : snapshot.jobs) {
    job.sections.front().remote = job.remote;
    more = more || job.sections.size() > 1;
  }
  // Shared, because a worker that is stuck may come to it after this has given up.
  const auto census = std::make_shared<Census>();
  while (more) {
    std::future<bool> slice = worker.call(
        [census](Worker::Parts& parts) { return census->advance(parts.pager.processes()); });
    if (slice.wait_for(SharedQuery<bool>::kTimeout) != std::future_status::ready) return;
    more = slice.get();
  }
  for (JobSnapshot& job : snapshot.jobs) {
    Pages& rest = job.sections.front().remote;
    for (std::size_t number = 1; number < job.sections.size(); ++number) {
      // Pages have moved since the snapshot.
      job.sections[number].remote = std::min(rest, census->remote(job.id, number));
      rest -= job.sections[number].remote;
    }
  }
}

}  // namespace far
