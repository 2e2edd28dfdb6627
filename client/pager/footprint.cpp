#include "client/pager/footprint.h"

namespace far {
namespace {

/// Any program has this much in its libraries, which is no reason for a warning.
constexpr Bytes kNegligible = mib(16);

}  // namespace

Bytes reported_size(const std::atomic<std::uint64_t>& bytes) {
  return std::min(Bytes{bytes.load(std::memory_order_relaxed)}, to_bytes(kUserSpace.size()));
}

void sample_footprint(Process& process) {
  const shim::Channel* channel = process.channel();
  if (channel == nullptr) return;
  const shim::Footprint& footprint = channel->footprint;
  const StaysLocal now{
      .shared = reported_size(footprint.shared_bytes),
      .file = reported_size(footprint.file_bytes),
      .locked = std::max(reported_size(footprint.locked_bytes), to_bytes(process.stuck_locked)),
      .pinned = std::max(reported_size(footprint.pinned_bytes), to_bytes(process.stuck_pinned)),
      .read_only = to_bytes(process.stuck_read_only)};

  Job& job = process.job;
  Bytes& peak = job.record.peak_resident;
  peak = std::max(peak, reported_size(footprint.peak_resident_bytes));
  const Symptoms::Unreclaimable held{reported_size(footprint.anonymous_bytes), now.shared};
  if (!process.homing && held.total() > job.symptoms.largest_process.total()) {
    job.symptoms.largest_process = held;
  }
  for (const auto cause : {&StaysLocal::shared, &StaysLocal::file, &StaysLocal::locked,
                           &StaysLocal::pinned, &StaysLocal::read_only}) {
    job.stays_local_peak.*cause = std::max(job.stays_local_peak.*cause, now.*cause);
  }
  const Bytes size = held.total() + now.file + to_bytes(process.remote);
  process.largest_size = std::max(process.largest_size, size);
  if (now.total() > std::max(process.most_stays_local.total(), kNegligible)) {
    process.most_stays_local = now;
  }
  // A process starts small, when its libraries are most of it, so it is judged by its peak.
  if (process.most_stays_local.total() >= job.worst_stays_local.total()) {
    job.worst_stays_local = process.most_stays_local;
    job.worst_process_size = process.largest_size;
  }
}

}  // namespace far
