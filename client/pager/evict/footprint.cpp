#include "client/pager/evict/footprint.h"

#include "client/pager/evict/residency.h"

namespace far {
namespace {

/// Any program has this much in its libraries, which is no reason for a warning.
constexpr Bytes kNegligible = mib(16);

struct JobSamples : JobFootprint {
  Unreclaimable largest_process;
};

struct ProcessSamples {
  StaysLocal most;
  Bytes largest_size;
};

}  // namespace

Bytes reported_size(const std::atomic<std::uint64_t>& bytes) {
  return std::min(Bytes{bytes.load(std::memory_order_relaxed)}, to_bytes(kUserSpace.size()));
}

void sample_footprint(Process& process) {
  const shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  const shim::Footprint& footprint = channel->footprint;
  const Residency::Tally& stuck = Residency::tally_of(process);
  const StaysLocal now{
      .shared = reported_size(footprint.shared_bytes),
      .file = reported_size(footprint.file_bytes),
      .locked = std::max(reported_size(footprint.locked_bytes), to_bytes(stuck.locked)),
      .pinned = std::max(reported_size(footprint.pinned_bytes), to_bytes(stuck.pinned)),
      .read_only = to_bytes(stuck.read_only)};

  process.job.note_resident(reported_size(footprint.peak_resident_bytes));
  auto& job = process.job.state<JobSamples>();
  const Unreclaimable held{reported_size(footprint.anonymous_bytes), now.shared};
  if (!process.fence.is_coming_home() && held.total() > job.largest_process.total()) {
    job.largest_process = held;
  }
  for (const auto cause : {&StaysLocal::shared, &StaysLocal::file, &StaysLocal::locked,
                           &StaysLocal::pinned, &StaysLocal::read_only}) {
    job.peak.*cause = std::max(job.peak.*cause, now.*cause);
  }
  auto& [most, largest_size] = process.state<ProcessSamples>();
  largest_size = std::max(largest_size, held.total() + now.file + to_bytes(process.pages.remote()));
  if (now.total() > std::max(most.total(), kNegligible)) most = now;
  // A process starts small, when its libraries are most of it, so it is judged by its peak.
  if (most.total() >= job.worst.total()) {
    job.worst = most;
    job.worst_process_size = largest_size;
  }
}

void note_unattached(Job& job, Bytes shared, Bytes file) {
  StaysLocal& peak = job.state<JobSamples>().peak;
  const Bytes most = to_bytes(kUserSpace.size());
  peak.shared = std::max(peak.shared, std::min(shared, most));
  peak.file = std::max(peak.file, std::min(file, most));
}

const JobFootprint& footprint_of(const Job& job) { return job.state<JobSamples>(); }

Unreclaimable take_largest_process(Job& job) {
  return std::exchange(job.state<JobSamples>().largest_process, {});
}

}  // namespace far
